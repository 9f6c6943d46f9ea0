#!/usr/bin/env bash
# Runs the nightly level with timings, and gates it on this device's baseline.
set -euo pipefail

usage="usage: nightly.sh [--accept] [--baseline-dir DIR] [--out DIR] [options of a run or of compare]
  --accept        make this run the device's baseline
  --baseline-dir  where baselines are kept [results]
  --out           where the JSON, JUnit, Markdown and HTML go [nightly-results]
Runs default to --impl cuda --level nightly --repeat 5.
Exit status: 0 no regression, 1 a regression, 2 no baseline or bad input, 3 this machine cannot run it."

here=$(dirname "$(readlink -f "$0")")
if [[ -x $here/moe-conform ]]; then # in the bundle
  program=$here/moe-conform
  baselines=$here/results
else
  program=$here/../build/moe-conform
  baselines=$(dirname "$here")/results
fi

stop() {
  printf 'nightly.sh: %s\n' "$2" >&2
  exit "$1"
}

out=nightly-results
accept=false
impl=cuda
level=nightly
repeat=5
run_options=()
compare_options=()
while (($# > 0)); do
  [[ $1 == --*=* ]] && set -- "${1%%=*}" "${1#*=}" "${@:2}"
  taken=2
  case $1 in
    --out | --baseline-dir | --impl | --level | --repeat | --threshold) [[ -n ${2:-} ]] || stop 2 "$1 needs a value" ;;&
    -h | --help) echo "$usage" && exit 0 ;;
    --out) out=$2 ;;
    --baseline-dir) baselines=$2 ;;
    --impl) impl=$2 ;;
    --level) level=$2 ;;
    --repeat) repeat=$2 ;;
    --threshold) compare_options+=("$1" "$2") ;;
    --accept) accept=true taken=1 ;;
    --allow-simulator | --allow-transport-change | --gate-times | --same-inputs) compare_options+=("$1") && taken=1 ;;
    --against | --json | --junit) stop 2 "$1 is not an option here; see --help" ;;
    *) run_options+=("$1") && taken=1 ;;
  esac
  shift $taken
done
[[ $out == -* ]] && out=./$out
[[ $baselines == -* ]] && baselines=./$baselines

[[ -x $here/moe-conform ]] || "$here/run.sh" --version
mkdir -p "$out" || exit 2
# An earlier night's files must not pass for this one's.
rm -f "$out"/{report.json,junit.xml,comparison.json,comparison.md,report.html}

report=$out/report.json
status=0
"$program" --impl "$impl" --level "$level" --bench --repeat "$repeat" --json "$report" \
  --junit "$out/junit.xml" ${run_options[@]+"${run_options[@]}"} || status=$?
[[ -f $report ]] || exit $((status == 0 ? 2 : status))

baseline=$baselines/$(sed -n '/^ *"device_key": /{s/^[^:]*: "\(.*\)",$/\1/p;q}' "$report").json
verdict=0
shown=("$report")
if [[ -e $baseline ]]; then
  "$program" compare "$baseline" "$report" --json "$out/comparison.json" --markdown "$out/comparison.md" \
    --junit "$out/junit.xml" ${compare_options[@]+"${compare_options[@]}"} || verdict=$?
  ((verdict > 1)) || shown=("$baseline" "$report")
fi
"$program" report "${shown[@]}" --html "$out/report.html"

if ((status > 1)); then
  stop "$status" "the run ended with status $status, so it has no verdict and cannot be a baseline"
elif $accept; then
  grep -q '^  "complete": true' "$report" || stop 1 "the run is incomplete, so it cannot be a baseline"
  mkdir -p "$baselines" && cp "$report" "$baseline.new" && mv "$baseline.new" "$baseline" || exit 2
  echo "This run is now the baseline: $baseline"
  ((repeat >= 3)) || echo "It has fewer than 3 runs, so it will NOT gate times."
  ((status == 0)) || echo "It has failing cases. They will be listed, but will not fail a later night."
elif [[ ! -e $baseline ]]; then
  stop $((status == 0 ? 2 : 1)) "there is no baseline $baseline, so nothing was compared; --accept makes one"
elif ((verdict == 0)) && ! grep -q '^    "unexpected_pass": 0' "$report"; then
  stop 1 "a case passed under a strict waiver"
else
  exit $verdict
fi
