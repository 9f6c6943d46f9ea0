// Scatter and line charts in SVG.

const PLOT = { width: 600, height: 250, left: 64, right: 572, top: 10, bottom: 210 };

// Shapes tell series apart without colour. Each path starts from the point's centre.
const MARKS = [
  "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  "m-3-3l6 6m0-6l-6 6",
  "m0-4l4 7h-8z",
  "m-3-3h6v6h-6z",
  "m-4 0h8m-4-4v8",
  "m0-4l4 4l-4 4l-4-4z",
  "m0 4l4-7h-8z",
];
const SERIES_COLOURS = 6;

// An axis has a title, a `place` from 0 to 1 for each value, and ticks as [value, text].
function logAxis(title, values, format) {
  const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
  const high = Math.max(low + 1, Math.ceil(Math.log10(values.reduce((a, b) => Math.max(a, b)))));
  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 7)) {
    const factors = high - low <= 2 && power < high ? [1, 2, 5] : [1];
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return {
    title: `${title} (log scale)`,
    place: (value) => (Math.log10(value) - low) / (high - low),
    ticks: ticks.map((value) => [value, format(value)]),
  };
}

// Its values are indices into `labels`.
function stepAxis(title, labels) {
  const stride = Math.ceil(labels.length / 6);
  return {
    title,
    place: (index) => (index + 0.5) / labels.length,
    ticks: [...labels.entries()].filter(([index]) => index % stride === 0),
  };
}

function drawAxes(xAxis, yAxis, xOf, yOf) {
  const { left, right, top, bottom, height } = PLOT;
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  return [
    xAxis.ticks.map(([value, label]) => [
      svg("path", { class: "grid", d: `M${xOf(value)} ${top}V${bottom}` }),
      text(xOf(value), bottom + 16, "middle", label)]),
    yAxis.ticks.map(([value, label]) => [
      svg("path", { class: "grid", d: `M${left} ${yOf(value)}H${right}` }),
      text(left - 6, yOf(value) + 4, "end", label)]),
    text((left + right) / 2, height - 5, "middle", xAxis.title),
  ];
}

function drawMarks(style, spots, joined) {
  const shape = MARKS[style % MARKS.length];
  return svg("g", { style: `color: var(--series${style % SERIES_COLOURS})` },
    svg("path", { class: "marks", d: spots.map(({ x, y }) => `M${x} ${y}${shape}`).join("") }),
    joined && svg("polyline", { class: "join", points: spots.map(({ x, y }) => [x, y]).join() }));
}

// Points that fall within 3 pixels look like one, and drawing them all would be slow.
function visibleSpots(points, xOf, yOf) {
  const cells = new Map();
  for (const point of points) {
    const [x, y] = [xOf(point.x), yOf(point.y)];
    cells.set(Math.round(x / 3) * PLOT.height + Math.round(y / 3), { x, y, point });
  }
  return [...cells.values()];
}

function nearestSpot(spots, { clientX, clientY, currentTarget }) {
  const at = new DOMPoint(clientX, clientY).matrixTransform(currentTarget.getScreenCTM().inverse());
  const distance = ({ x, y }) => Math.hypot(x - at.x, y - at.y);
  return spots.filter((spot) => distance(spot) < 12).sort((a, b) => distance(a) - distance(b))[0];
}

// Each of `series` is {label, style, points: [{x, y}]}. `describe` gives a point's text.
function chart({ title, xAxis, yAxis, series, describe, joined = false }) {
  const xOf = (value) => Math.round(PLOT.left + xAxis.place(value) * (PLOT.right - PLOT.left));
  const yOf = (value) => Math.round(PLOT.bottom - yAxis.place(value) * (PLOT.bottom - PLOT.top));
  const spots = series.map(({ points }) => visibleSpots(points, xOf, yOf));
  const caption = `${title}: ${yAxis.title}`;
  const readout = small();
  function onpointermove(event) {
    const spot = nearestSpot(spots.flat(), event);
    if (spot) readout.textContent = describe(spot.point);
  }
  const viewBox = `0 0 ${PLOT.width} ${PLOT.height}`;
  return html("figure", {},
    html("figcaption", {}, caption),
    html("div", { class: "legend" }, series.map(({ label, style }) => html("span", {},
      svg("svg", { "aria-hidden": true }, drawMarks(style, [{ x: 6, y: 6 }])), label))),
    svg("svg", { viewBox, role: "img", "aria-label": caption, onpointermove },
      drawAxes(xAxis, yAxis, xOf, yOf),
      series.map(({ style }, i) => drawMarks(style, spots[i], joined))),
    readout);
}
