// Each failure in the devices' columns, with its explanation and its rerun command.

function explanation({ why, rerun }) {
  return [why && html("pre", {}, why.join("\n")), rerun && copyable(rerun)];
}

function failureCard({ testCase, run }) {
  const result = resultOf(testCase, run);
  return html("article", { class: "failure" },
    html("div", {}, statusLabel(result.status), " on ", deviceLabel(run)),
    html("b", {}, caseName(testCase)),
    explanation(result));
}

function failuresView({ columns }) {
  function draw(cases) {
    const failures = cases.flatMap((testCase) => columns
      .filter((run) => isFailure(resultOf(testCase, run)))
      .map((run) => ({ testCase, run })));
    if (failures.length === 0) {
      const waived = new Map(countStatuses(cases, columns)).get("expected_fail");
      return empty(waived ? `Only waived failures among these cases: ${formatCount(waived)}.`
        : "No failures among these cases.");
    }
    return paged(failures, 20, "Failures", (shown) => shown.map(failureCard));
  }
  return { draw };
}
