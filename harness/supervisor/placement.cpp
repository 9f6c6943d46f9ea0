#include "harness/supervisor/placement.hpp"

#include <algorithm>
#include <set>

namespace moe {
namespace {

using Site = Placement::Site;

// A site for each GPU. Of the processes that see it, the one with the fewest GPUs so far gets it.
std::vector<Site> gpu_sites(const std::vector<ProcessInfo>& processes,
                            const std::vector<Site>& on_host) {
  std::vector<Site> sites;
  std::set<std::string> taken;
  const auto load = [&](const Site& site) {
    return std::ranges::count(sites, site.process, &Site::process);
  };
  for (const Site& first : on_host) {
    for (const std::string& uuid : processes[first.process].gpus) {
      if (!taken.insert(uuid).second) continue;
      std::vector<Site> choices;
      for (const Site& other : on_host) {
        const std::vector<std::string>& seen = processes[other.process].gpus;
        const auto ordinal = static_cast<int>(std::ranges::find(seen, uuid) - seen.begin());
        if (ordinal < std::ssize(seen)) choices.push_back({other.process, ordinal, other.host});
      }
      sites.push_back(std::ranges::min(choices, {}, load));
    }
  }
  return sites;
}

}  // namespace

Placement::Placement(const std::vector<ProcessInfo>& processes)
    : has_gpus_(!processes.front().gpus.empty()) {
  std::vector<std::vector<Site>> by_host;
  for (int process = 0; process < std::ssize(processes); ++process) {
    const std::string& name = processes[process].host;
    const auto host = static_cast<size_t>(std::ranges::find(hosts_, name) - hosts_.begin());
    if (host == hosts_.size()) hosts_.push_back(name);
    by_host.resize(hosts_.size());
    by_host[host].push_back({process, static_cast<int>(by_host[host].size()), host});
  }
  size_t most = 0;
  for (std::vector<Site>& sites : by_host) {
    if (has_gpus_) sites = gpu_sites(processes, sites);
    most = std::max(most, sites.size());
  }
  for (size_t turn = 0; turn < most; ++turn) {
    for (const std::vector<Site>& sites : by_host) {
      if (turn >= sites.size()) continue;
      const Site& site = sites_.emplace_back(sites[turn]);
      device_steps_.push_back(
          static_cast<int>(has_gpus_ ? processes[site.process].gpus.size() : sites.size()));
    }
  }
}

Site Placement::site_of(size_t rank) const {
  Site site = sites_[rank % sites_.size()];
  site.device += static_cast<int>(rank / sites_.size()) * device_steps_[rank % sites_.size()];
  return site;
}

}  // namespace moe
