// What the reports mean, apart from how they look. html_report.cpp defines the data.

const STATUSES = {
  pass: { symbol: "✓", tone: "good" },
  fail: { symbol: "✗", tone: "bad" },
  crash: { symbol: "✗", tone: "bad" },
  timeout: { symbol: "✗", tone: "bad" },
  invalid: { symbol: "!", tone: "bad" },
  unexpected_pass: { symbol: "!", tone: "bad" },
  expected_fail: { symbol: "~", tone: "warn" },
  unsupported: { symbol: "○", tone: "faint" },
  skipped: { symbol: "○", tone: "faint" },
};

const AGREEMENTS = {
  identical: "bit-identical",
  legal: "different but legal",
  wrong: "wrong",
  otherInputs: "different inputs",
  unknown: "not compared",
};

const hasPassed = (result) => result.status === "pass" || result.status === "unexpected_pass";
const isFailure = (result) => Boolean(result) && STATUSES[result.status].tone === "bad";
const resultOf = (testCase, run) => testCase.results[run.index];
const operationOf = (testCase) => testCase.operation || "unknown operation";

// Times of different kinds never share a chart or a table.
const kindOfTime = (run) => (run.simulated ? "simulated" : run.gpu ? "GPU" : "host CPU");

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// A column is like a run, with the newest result of each case among one device's `runs`. Its
// `sources` are the runs that gave one, and a result's `source` is its own.
function makeColumn(cases, runs, index) {
  const sources = new Set();
  for (const testCase of cases) {
    const source = runs.findLast((run) => resultOf(testCase, run));
    if (!source) continue;
    testCase.results[index] = { ...resultOf(testCase, source), source };
    sources.add(source);
  }
  return { ...runs.at(-1), index, reports: runs, sources: runs.filter((run) => sources.has(run)) };
}

// `histories` holds each device's runs, oldest first, and keeps shards apart.
function readModel({ runs, cases }) {
  runs.forEach((run, index) => (run.index = index));
  const startOf = (run) => Date.parse(run.started) || 0;
  const devices = [...groupBy(runs, (run) => `${kindOfTime(run)} ${run.device}`).values()];
  for (const own of devices) own.sort((a, b) => startOf(a) - startOf(b));
  const columns = devices.map((own, i) => makeColumn(cases, own, runs.length + i));
  for (const run of [...runs, ...columns]) {
    run.timed = cases.some((testCase) => resultOf(testCase, run)?.timing);
  }
  const histories = devices.flatMap((own) => [...groupBy(own, (run) => run.shard).values()]);
  return { runs, cases, histories, columns };
}

function searchText({ name, operation, results }) {
  return [name, operation, ...results.flatMap((result) => result?.why ?? [])]
    .join("\n").toLowerCase();
}

// Every word must occur. The texts are built at the first search, so that loading need not wait.
function searchCases(cases, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return cases.filter((testCase) =>
    words.every((word) => (testCase.text ??= searchText(testCase)).includes(word)));
}

// As [status, count], for the statuses that occur.
function countStatuses(cases, runs) {
  const counts = new Map(Object.keys(STATUSES).map((status) => [status, 0]));
  for (const run of runs) {
    for (const testCase of cases) {
      const status = resultOf(testCase, run)?.status;
      if (status) counts.set(status, counts.get(status) + 1);
    }
  }
  return [...counts].filter(([, count]) => count > 0);
}

// As in `compare`, an output is right if its case passed, or if it equals that of a case that did.
// Outputs are compared only where the input digests are equal.
function agreement(testCase, run, reference) {
  const a = resultOf(testCase, run);
  const b = resultOf(testCase, reference);
  if (!a?.input || !b?.input) return AGREEMENTS.unknown;
  if (a.input !== b.input) return AGREEMENTS.otherInputs;
  if (!a.output || !b.output) return AGREEMENTS.unknown;
  const passes = hasPassed(a) + hasPassed(b);
  if (passes > 0 && a.output === b.output) return AGREEMENTS.identical;
  if (passes === 2) return AGREEMENTS.legal;
  const judgedWrong = ({ status }) => status === "fail" || status === "expected_fail";
  return judgedWrong(a) || judgedWrong(b) ? AGREEMENTS.wrong : AGREEMENTS.unknown;
}

// Other cases would move the mean of a trend without any change in speed.
function timedAlike(cases, runs) {
  return cases.filter((testCase) => runs.every((run) => {
    const result = resultOf(testCase, run);
    return result?.timing && result.input === resultOf(testCase, runs[0]).input;
  }));
}

const geometricMean = (values) =>
  Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);
