// One device's reports over time: status counts, and time by operation.

const historyText = ([run]) => deviceText(run) + (run.shard ? `, shard ${run.shard}` : "");

function formatChange(ratio) {
  const percent = (100 * (ratio - 1)).toFixed(1);
  return `${percent > 0 ? "+" : ""}${percent}%`;
}

function timeTrend(cases, runs, cache) {
  if (runs.length < 2) return note("A trend of times needs two reports made with --bench.");
  const common = timedAlike(cases, runs);
  if (common.length === 0) return note("No case was timed with the same inputs on every date.");
  const kind = kindOfTime(runs[0]);
  const series = [...groupBy(common, operationOf)].map(([operation, group], style) => ({
    label: operation,
    style,
    size: group.length,
    points: runs.map((run, x) => {
      const y = geometricMean(group.map((testCase) => timeOf(testCase, run, cache).median));
      return { x, y, operation };
    }),
  }));
  const means = series.flatMap(({ points }) => points.map(({ y }) => y));
  const everTimed = cases.filter((testCase) => runs.some((run) => resultOf(testCase, run)?.timing));
  return [
    runs[0].simulated && notice(SIMULATED_NOTICE),
    !runs[0].gpu && runs.some((run) => run.cpu !== runs[0].cpu) &&
      notice(`The CPUs differ: ${[...new Set(runs.map((run) => run.cpu))].join(", ")}.`),
    note("Geometric means of medians, over the cases timed with the same inputs on every date: " +
      `${formatCount(common.length)} of ${formatCount(everTimed.length)}.`),
    html("div", { class: "charts" },
      chart({
        title: historyText(runs),
        xAxis: stepAxis("reports, oldest first", runs.map((run) => formatDate(run).slice(0, 10))),
        yAxis: logAxis(`${kind} time`, means, formatTime),
        series,
        joined: true,
        describe: ({ x, y, operation }) =>
          `${operation}, ${formatDate(runs[x])}: ${formatTime(y)} of ${kind} time`,
      }),
      table("time-trend", [`Operation, ${kind} time`, "Cases", "Oldest", "Newest", "Change"],
        series.map(({ label, size, points }) => {
          const [oldest, newest] = [points[0].y, points.at(-1).y];
          const change = formatChange(newest / oldest);
          return tableRow(label,
            [formatCount(size), formatTime(oldest), formatTime(newest), change]);
        }))),
  ];
}

function trendView({ histories }, redraw) {
  const devices = histories.filter((runs) => runs.length > 1)
    .map((runs) => [runs, historyText(runs)]);
  if (devices.length === 0) {
    return { draw: () => empty("A trend needs two or more reports of one device.") };
  }
  const chosen = { history: devices[0][0], cache: "warm" };

  const draw = (cases) => [
    table("status-trend", ["Started", "Results", "Seed", "Version"], chosen.history.map((run) =>
      tableRow([formatDate(run), small(run.file, !run.complete && ", incomplete")],
        [statusSummary(countStatuses(cases, [run])), run.seed, run.version]))),
    html("h2", {}, "Time by operation"),
    timeTrend(cases, chosen.history.filter((run) => run.timed), chosen.cache),
  ];

  const controls = [
    chooser("Device", devices, chosen, "history", redraw),
    chooser("L2 cache", CACHES, chosen, "cache", redraw),
  ];
  return { controls, draw };
}
