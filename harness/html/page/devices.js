// The top of the page: each device's newest report, and what a reader must know before the rest.

function deviceRow(cases, history) {
  const run = history.at(-1);
  const source = [
    run.file,
    run.runs > 1 && `${run.runs} runs`,
    history.length > 1 && `newest of ${history.length} reports`,
  ];
  return tableRow([html("b", {}, deviceLabel(run)), !run.gpu && small(run.cpu)], [
    statusSummary(countStatuses(cases, [run])),
    [formatDate(run), small(present(source).join(", "))],
    run.seed,
    run.version,
  ]);
}

function drawDevices({ runs, cases, histories, columns }) {
  const seeds = columns.map((run) => `${run.seed} on ${deviceText(run)}`).join(", ");
  return [
    table("reports", ["Device", "Results", "Started", "Seed", "Version"],
      histories.map((history) => deviceRow(cases, history))),
    runs.filter((run) => !run.complete).map((run) => notice(
      `Incomplete: ${run.file}, of ${deviceText(run)}, stopped early and lacks cases or times.`)),
    columns.some((run) => run.seed !== columns[0].seed) &&
      notice(`The seeds differ: ${seeds}. Outputs are compared only where input digests match.`),
  ];
}
