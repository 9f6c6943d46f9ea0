// Numbers, statuses and devices, written the same way in every view.

const formatCount = (count) => count.toLocaleString("en-US");
const threeDigits = (value) => Number(value.toPrecision(3));
const formatDate = (run) => run.started.replace(/T(\d\d:\d\d:\d\d)Z$/, " $1 UTC") || "undated";

function withUnit(value, units) {
  const step = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${threeDigits(value / 1000 ** step)} ${units[step]}`;
}

const formatTime = (microseconds) => withUnit(microseconds * 1000, ["ns", "µs", "ms", "s"]);
const formatBytes = (bytes) => withUnit(bytes, ["B", "kB", "MB", "GB", "TB"]);

function formatShare(share) {
  if (share > 100) return ">10,000%";
  return `${threeDigits(100 * share)}%`;
}

function statusLabel(status, count) {
  const { symbol, tone } = STATUSES[status];
  return html("span", { class: `status ${tone}` },
    count === undefined ? `${symbol} ${status}` : `${symbol} ${formatCount(count)} ${status}`);
}

function statusSummary(counts) {
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  if (total === 0) return "no cases";
  return html("div", { class: "counts" },
    bar(counts.map(([status, count]) => [count / total, STATUSES[status].tone])),
    counts.map(([status, count]) => statusLabel(status, count)));
}

const deviceText = (run) => (run.simulated ? `${run.device} (simulated)` : run.device);

const deviceLabel = (run) =>
  [run.device, run.simulated && [" ", html("span", { class: "badge" }, "simulated")]];
