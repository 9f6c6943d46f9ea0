#pragma once

#include "harness/result/result.hpp"

namespace moe {

inline constexpr int kReportSchemaVersion = 1;
inline constexpr size_t kMaxReportBytes = size_t{2} << 30U;

// In the form of results/report.schema.json, with one line a case.
std::string report_text(const Report& report);

// Unknown fields are ignored, and the file may be in gzip. Throws an input error that names the
// file and the cause.
Report read_report(const std::string& path);

// Several at once, on as many cores as there are.
std::vector<Report> read_reports(const std::vector<std::string>& paths);

}  // namespace moe
