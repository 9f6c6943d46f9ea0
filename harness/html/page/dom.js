// Elements and controls. Strings only ever become text nodes, so users' text is never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// Lets a caller write `condition && element` among the children.
const present = (children) => children.flat(Infinity).filter(Boolean);

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const replace = (element, ...children) => element.replaceChildren(...present(children));
const small = (...children) => html("small", {}, children);
const note = (text) => html("p", { class: "note" }, text);
const notice = (text) => html("p", { class: "notice" }, text);
const empty = (text) => html("p", { class: "empty" }, text);

// Long names break after a comma.
const caseName = ({ name }) => html("span", { class: "name" },
  name.split(/(?<=,)/).map((part) => [part, html("wbr")]));

function tableRow(heading, cells) {
  return html("tr", {},
    html("th", { scope: "row" }, heading), cells.map((cell) => html("td", {}, cell)));
}

function table(id, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html("div", { class: "scroll" },
    html("table", { id }, html("thead", {}, head), html("tbody", {}, rows)));
}

// `parts` holds [share of the width, class]. It repeats numbers that stand beside it.
function bar(parts) {
  return html("div", { class: "bar", "aria-hidden": true }, parts.map(([share, tone]) =>
    html("span", { class: tone, style: `width: ${100 * Math.min(share, 1)}%` })));
}

// A menu that sets `chosen[key]` and redraws. `options` holds [value, text].
function chooser(label, options, chosen, key, redraw) {
  function onchange({ target }) {
    chosen[key] = options[target.selectedIndex][0];
    redraw();
  }
  const select = html("select", { "aria-label": label, onchange },
    options.map(([, text]) => html("option", {}, text)));
  select.selectedIndex = options.findIndex(([value]) => value === chosen[key]);
  return html("label", {}, `${label} `, select);
}

// Only one page is ever in the document, which keeps large reports quick.
function paged(items, size, noun, draw) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const body = html("div");
  const place = html("span", { role: "status" });
  let page = 0;
  const moves = Object.entries({
    First: () => 0,
    Previous: () => Math.max(page - 1, 0),
    Next: () => Math.min(page + 1, last),
    Last: () => last,
  }).map(([text, target]) => [html("button", { onclick: () => turnTo(target()) }, text), target]);

  function turnTo(wanted) {
    page = wanted;
    const start = page * size;
    const shown = items.slice(start, start + size);
    place.textContent = `${noun} ${formatCount(start + 1)}–${formatCount(start + shown.length)}` +
      ` of ${formatCount(items.length)}`;
    // A button that was really disabled would lose the keyboard's focus.
    for (const [button, target] of moves) button.setAttribute("aria-disabled", target() === page);
    replace(body, draw(shown));
  }

  turnTo(0);
  return [last > 0 && html("div", { class: "pager" }, place, moves.map(([move]) => move)), body];
}

function copyable(command) {
  const text = html("pre", {}, command);
  async function onclick({ target }) {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // pages served over plain HTTP have no clipboard
    }
  }
  return html("div", { class: "rerun" }, text, html("button", { onclick }, "Copy"));
}
