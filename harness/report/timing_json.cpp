#include "harness/report/timing_json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "harness/core/statistics.hpp"

namespace moe {
namespace {

Json short_numbers(const std::vector<double>& values) {
  Json list = Json::array();
  for (const double value : values) list.push_back(short_number(value));
  return list;
}

Json series_json(const Series& series, const Traffic& traffic) {
  const std::vector<double> samples = series.samples();
  const double centre = median(samples);
  Json json = {{"launch", series.launch},
               {"median", short_number(centre)},
               {"p5", short_number(quantile(samples, 0.05))},
               {"p95", short_number(quantile(samples, 0.95))},
               {"noise", short_number(series.noise())},
               {"gb_per_s", short_number(gb_per_s(traffic.bytes, centre))}};
  if (traffic.collective_bytes > 0) {
    const double algorithm = gb_per_s(traffic.collective_bytes, centre);
    json["algorithm_gb_per_s"] = short_number(algorithm);
    json["bus_gb_per_s"] = short_number(algorithm * traffic.bus_factor);
  }
  for (const Round& round : series.rounds) {
    Json entry = {{"run", round.run},
                  {"pass", round.pass},
                  {"calls", round.calls},
                  {"cpu", short_number(round.cpu_us)},
                  {"samples", short_numbers(round.samples)}};
    if (!round.throttled.empty()) entry["throttled"] = round.throttled;
    json["rounds"].push_back(std::move(entry));
  }
  return json;
}

}  // namespace

double short_number(double value) {
  return std::strtod(fmt::format("{:.5g}", value).c_str(), nullptr);
}

Json to_json(const Timing& timing, const Limits& limits) {
  const Traffic& traffic = timing.traffic;
  Json json = {{"simulated", timing.simulated},
               {"unit", "us"},
               {"clock", timing.clock},
               {"stopped_by", timing.settled ? "noise" : "budget"},
               {"least_bytes", static_cast<int64_t>(traffic.bytes)}};
  if (traffic.collective_bytes > 0) {
    json["collective_bytes"] = static_cast<int64_t>(traffic.collective_bytes);
    json["bus_factor"] = traffic.bus_factor;
  }
  if (timing.shares_gpu) json["shares_gpu"] = true;
  if (timing.work) {
    json["launches"] = timing.work->launches;
    json["warp_collectives"] = timing.work->warp_collectives;
  }
  for (const size_t cache : {kWarm, kCold}) {
    const Series& series = timing.series[cache];
    Json& own = json[kCacheNames[cache]] = series_json(series, traffic);
    if (!limits.empty()) {
      own["floor_share"] = short_number(limits.floor_us(traffic.bytes, cache) / series.median_us());
    }
    if (!timing.against) continue;
    own["ratio"] = short_number(paired_ratio(series, (*timing.against)[cache]));
    json["against"][kCacheNames[cache]] = series_json((*timing.against)[cache], traffic);
  }
  if (!timing.against_problem.empty()) json["against_problem"] = timing.against_problem;
  return json;
}

Json to_json(const Limits& limits) {
  const auto figure = [](const std::vector<double>& samples) {
    return Json{{"median", short_number(median(samples))}, {"samples", short_numbers(samples)}};
  };
  return {{"copy_gb_per_s", figure(limits.copy_gb_per_s)},
          {"empty_launch_warm", figure(limits.empty_launch_us[kWarm])},
          {"empty_launch_cold", figure(limits.empty_launch_us[kCold])}};
}

}  // namespace moe
