// Known failures, which a run reports without failing.
#pragma once

#include "harness/result/result.hpp"

namespace moe {

struct Waiver {
  std::string pattern;
  std::string reason;
  std::string device = {};  // empty for every one
  bool strict = true;
  std::string origin;                 // its file and number
  std::vector<Status> statuses = {};  // empty for every kind of failure
  std::string warning = {};           // about an unknown key, for the caller to show
};

// Throws an input error that names the file and the cause.
std::vector<Waiver> read_waivers(const std::string& path);

// Drops the waivers that match one of the names, and returns the rest.
std::vector<Waiver> unmatched(std::vector<Waiver> waivers, const std::vector<std::string>& names);

// The first waiver that matches the case, the device and the kind of failure decides.
CaseResult with_waiver(const std::vector<Waiver>& waivers, const ImplementationInfo& implementation,
                       CaseResult result);

}  // namespace moe
