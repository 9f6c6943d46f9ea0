#include "harness/report/read_timing.hpp"

namespace moe {
namespace {

std::vector<double> read_samples(const JsonView& json, const char* whose) {
  // Wide enough for any real time, and narrow enough for every ratio to be finite.
  constexpr double kLeast = 1e-30;
  constexpr double kMost = 1e30;  // round, so that no sample passes it by being rounded
  std::vector<double> samples;
  json.for_items("samples", [&](const JsonView& sample) { samples.push_back(sample.number()); });
  if (samples.empty() || std::ranges::min(samples) < kLeast || std::ranges::max(samples) > kMost) {
    bad_input("{} samples must be positive numbers", whose);
  }
  return samples;
}

Round read_round(const JsonView& json) {
  Round round{json["run"].small_count(),       json["pass"].small_count(),
              json["calls"].small_count(),     json.get("cpu", &JsonView::number),
              read_samples(json, "a round's"), {}};
  json.for_items("throttled",
                 [&](const JsonView& index) { round.throttled.push_back(index.small_count()); });
  return round;
}

std::array<Series, 2> read_both_series(const JsonView& json) {
  std::array<Series, 2> both;
  for (const size_t cache : {kWarm, kCold}) {
    const JsonView series = json[kCacheNames[cache]];
    both[cache].launch = series["launch"].text();
    series.for_items(
        "rounds", [&](const JsonView& round) { both[cache].rounds.push_back(read_round(round)); });
    if (both[cache].rounds.empty()) bad_input("there are no rounds");
  }
  return both;
}

}  // namespace

Timing read_timing(const JsonView& json) {
  Timing timing;
  timing.simulated = json["simulated"].flag();
  timing.clock = json["clock"].text();
  timing.shares_gpu = json.get("shares_gpu", &JsonView::flag);
  timing.settled = json["stopped_by"].text() == "noise";
  const auto bytes = [&](const char* key) {
    return static_cast<double>(
        std::min<uint64_t>(json.get(key, &JsonView::count), uint64_t{1} << 62U));
  };
  timing.traffic = {bytes("least_bytes"), bytes("collective_bytes"),
                    json.get("bus_factor", &JsonView::number)};
  if (json.find("launches"))
    timing.work = {json["launches"].integer(), json["warp_collectives"].integer()};
  timing.series = read_both_series(json);
  if (const std::optional<JsonView> against = json.find("against")) {
    const std::array<Series, 2>& other = timing.against.emplace(read_both_series(*against));
    const auto rounds = [](const Series& series) { return series.rounds.size(); };
    if (!std::ranges::equal(other, timing.series, {}, rounds, rounds))
      bad_input("the rounds of 'against' do not pair with the case's own");
  }
  timing.against_problem = json.get("against_problem", &JsonView::text);
  return timing;
}

Limits read_limits(const JsonView& json) {
  const auto figure = [&](const char* name) { return read_samples(json[name], "a limit's"); };
  return {figure("copy_gb_per_s"), {figure("empty_launch_warm"), figure("empty_launch_cold")}};
}

}  // namespace moe
