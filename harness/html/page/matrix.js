// The case-by-device matrix, with its filters and the comparison of outputs.

function matrixCell(testCase, run, reference) {
  const result = resultOf(testCase, run);
  if (!result) return html("span", { class: "faint" }, "not run");
  const verdict = run === reference ? AGREEMENTS.unknown : agreement(testCase, run, reference);
  if (verdict === AGREEMENTS.unknown) return statusLabel(result.status);
  // Beside a pass, the label must say that it is the other device that is wrong.
  const elsewhere = verdict === AGREEMENTS.wrong && hasPassed(result);
  return [statusLabel(result.status), " ", small(elsewhere ? "the other is wrong" : verdict)];
}

function resultDetails(result, run) {
  const facts = [
    `${result.source.file}, ${formatDate(result.source)}`,
    `seed ${result.source.seed}`,
    result.input && `input digest ${result.input}`,
    result.output && `output digest ${result.output}`,
    Number.isFinite(result.share) && `${formatShare(result.share)} of the bound used`,
  ];
  return [
    html("p", {}, statusLabel(result.status), " on ", deviceLabel(run),
      small(present(facts).join(" · "))),
    explanation(result),
  ];
}

function matrixRow(testCase, columns, reference) {
  const button = html("button", { "aria-expanded": false, onclick }, caseName(testCase));
  const row = tableRow(button, columns.map((run) => matrixCell(testCase, run, reference)));
  function onclick() {
    const wasOpen = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !wasOpen);
    if (wasOpen) return row.nextSibling.remove();
    const details = columns
      .filter((run) => resultOf(testCase, run))
      .map((run) => resultDetails(resultOf(testCase, run), run));
    row.after(html("tr", {}, html("td", { colspan: columns.length + 1 }, details)));
  }
  return row;
}

function agreementTable(cases, others, reference) {
  const verdicts = Object.values(AGREEMENTS);
  return table("agreement", [["Outputs against ", deviceLabel(reference)], ...verdicts],
    others.map((run) => {
      const groups = groupBy(cases, (testCase) => agreement(testCase, run, reference));
      return tableRow(deviceLabel(run),
        verdicts.map((verdict) => formatCount(groups.get(verdict)?.length ?? 0)));
    }));
}

function matrixView({ cases: allCases, columns }, redraw) {
  const statuses = new Set();
  const chosen = { reference: columns[0], verdict: null };

  function statusBox([status]) {
    function onchange({ target }) {
      if (target.checked) statuses.add(status);
      else statuses.delete(status);
      redraw();
    }
    return html("label", {},
      html("input", { type: "checkbox", value: status, onchange }), statusLabel(status));
  }

  function draw(cases) {
    const { reference, verdict } = chosen;
    const others = columns.filter((run) => run !== reference);
    const hasStatus = (result) => result && (statuses.size === 0 || statuses.has(result.status));
    const rows = cases.filter((testCase) =>
      columns.some((run) => hasStatus(resultOf(testCase, run))) &&
      (!verdict || others.some((run) => agreement(testCase, run, reference) === verdict)));
    if (rows.length === 0) return empty("No case matches.");
    return [
      others.length > 0 && agreementTable(cases, others, reference),
      paged(rows, 100, "Cases", (shown) => table("matrix", ["Case", ...columns.map(deviceLabel)],
        shown.map((testCase) => matrixRow(testCase, columns, reference)))),
    ];
  }

  const verdicts = [[null, "any"], ...Object.values(AGREEMENTS).map((text) => [text, text])];
  const devices = columns.map((run) => [run, deviceText(run)]);
  const controls = [
    "Show only",
    countStatuses(allCases, columns).map(statusBox),
    columns.length > 1 && [
      chooser("Outputs", verdicts, chosen, "verdict", redraw),
      chooser("Against", devices, chosen, "reference", redraw),
    ],
  ];
  return { controls, draw };
}
