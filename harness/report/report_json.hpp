#pragma once

#include <string>

#include "harness/core/json.hpp"
#include "harness/result/result.hpp"

namespace moe {

inline constexpr int kReportSchemaVersion = 1;

Json to_json(const Failure& failure);
Failure failure_from_json(const Json& json);

// In the form of results/report.schema.json, with one line a case.
std::string report_text(const Report& report);
void write_report(const std::string& path, const Report& report);

}  // namespace moe
