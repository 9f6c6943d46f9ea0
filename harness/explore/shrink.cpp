#include "harness/explore/shrink.hpp"

#include <numeric>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/text.hpp"
#include "harness/explore/listing.hpp"
#include "harness/report/console.hpp"

namespace moe {
namespace {

constexpr std::string_view kShrunkMark = " (shrunk)";

// How many tries in a row may miss before the next cut gets its turn. A cut that cannot succeed
// takes two tries an element, so every cut has a short turn before any has a long one.
constexpr std::array<int64_t, 3> kPatience{16, 256, INT64_MAX};

bool fails_alike(const CaseResult& first, const CaseResult& now) {
  if (now.status != first.status) return false;
  return first.status != Status::kFail || first.failures.empty() ||
         std::ranges::count(now.failures, first.failures.front().rule, &Failure::rule) > 0;
}

class Shrinker {
 public:
  Shrinker(const Catalog& catalog, const Executor& execute, const CaseResult& failed,
           CaseData whole, double seconds)
      : catalog_(catalog),
        execute_(execute),
        failed_(failed),
        operation_(catalog.operation(whole.operation)),
        cuts_(operation_.cuts()),
        deadline_(seconds),
        smallest_(std::move(whole)),
        result_(failed) {
    for (RankData& rank : smallest_.ranks) rank.outputs.clear();
    validate_inputs(operation_, smallest_);
    // The name's start still says which suite judges it.
    std::string& name = smallest_.notes["case"] = failed.name;
    if (!name.ends_with(kShrunkMark)) name += kShrunkMark;
    for (const Cut& cut : cuts_) first_sizes_.push_back(cut.size(smallest_));
  }

  // Returns whether nothing more can be cut.
  bool run() {
    try {
      if (!attempt([](CaseData&) {})) return false;
      repeats_ = true;
      if (!smallest_.layouts.empty()) attempt([](CaseData& data) { data.layouts.clear(); });
      for (const int64_t patience : kPatience) {
        while (take_turns(patience) && !deadline_.passed()) continue;
        if (!impatient_) break;
      }
      return !deadline_.passed();
    } catch (const Interrupted&) {
      return false;
    }
  }

  bool repeats() const { return repeats_; }
  const CaseData& smallest() const { return smallest_; }
  const CaseResult& result() const { return result_; }

  std::string describe_cuts() const {
    std::vector<std::string> changes;
    for (size_t i = 0; i < cuts_.size(); ++i) {
      const int64_t size = cuts_[i].size(smallest_);
      if (cuts_[i].name.empty() || size == first_sizes_[i]) continue;
      changes.push_back(fmt::format("{} {} to {}", cuts_[i].name, first_sizes_[i], size));
    }
    return fmt::format("shrunk in {} runs: {}", runs_,
                       changes.empty() ? "no size changed" : join(changes, ", "));
  }

 private:
  // Keeps the change if the case then fails alike.
  bool attempt(const std::function<void(CaseData&)>& change) {
    CaseData candidate = smallest_;
    for (RankData& rank : candidate.ranks) rank.outputs.clear();
    try {
      change(candidate);
      validate_inputs(operation_, candidate);
    } catch (const InputError&) {
      return false;
    }
    Job job;
    job.load = [&] { return candidate; };
    std::optional<std::vector<Tensors>> outputs;  // of the first call
    const auto keep_outputs = [&](const Operation& operation, const CaseData& data, Reuse reuse) {
      GroupOutcome outcome = execute_(operation, data, reuse);
      if (!outputs) outputs = outcome.outputs;
      return outcome;
    };
    ++runs_;
    CaseResult result = process(catalog_, job, keep_outputs);
    if (!fails_alike(failed_, result)) return false;
    for (size_t rank = 0; outputs && rank < outputs->size(); ++rank) {
      candidate.ranks[rank].outputs = (*outputs)[rank];
    }
    smallest_ = std::move(candidate);
    result_ = std::move(result);
    return true;
  }

  bool take_turns(int64_t patience) {
    impatient_ = false;
    bool smaller = false;
    for (const Cut& cut : cuts_) smaller |= reduce(cut, patience);
    return smaller;
  }

  // Leaves out halves, then quarters, and so on down to single elements.
  bool reduce(const Cut& cut, int64_t patience) {
    const int64_t before = cut.size(smallest_);
    int64_t size = before;
    int64_t misses = 0;
    for (int64_t width = size; width > 1;) {
      width = (std::min(width, size) + 1) / 2;
      for (int64_t first = 0; first < size && width < size && !deadline_.passed();) {
        if (leave_out(cut, size, first, std::min(first + width, size))) {
          size = cut.size(smallest_);
          misses = 0;
        } else if (cut.lower) {
          break;
        } else if (++misses < patience) {
          first += width;
        } else {
          impatient_ = true;
          return size < before;
        }
      }
    }
    return size < before;
  }

  bool leave_out(const Cut& cut, int64_t size, int64_t first, int64_t end) {
    const int64_t count = size - (end - first);
    if (cut.lower) return attempt([&](CaseData& data) { cut.lower(data, count); });
    std::vector<int64_t> kept(count);
    std::iota(kept.begin(), kept.begin() + first, 0);
    std::iota(kept.begin() + first, kept.end(), end);
    return attempt([&](CaseData& data) { cut.keep(data, kept); });
  }

  const Catalog& catalog_;
  const Executor& execute_;
  const CaseResult& failed_;
  const Operation& operation_;
  std::vector<Cut> cuts_;
  Deadline deadline_;
  CaseData smallest_;
  CaseResult result_;
  std::vector<int64_t> first_sizes_;
  int64_t runs_ = 0;
  bool repeats_ = false;
  bool impatient_ = false;
};

Shrunk save_shrunk(const Catalog& catalog, const Job& job, const Shrinker& shrinker,
                   bool finished) {
  CaseData smallest = shrinker.smallest();
  smallest.notes["source"] = job.saved_source;
  write_case_file(job.shrink_to, smallest);
  std::vector<std::string> lines{shrinker.describe_cuts() +
                                 (finished ? "" : "; stopped early, see --shrink-time")};
  std::ranges::move(list_case(catalog.operation(smallest.operation), smallest),
                    std::back_inserter(lines));
  std::ranges::move(explain_causes(shrinker.result()), std::back_inserter(lines));
  return {job.shrink_to, job.shrunk_rerun, join(lines, "\n  ")};
}

}  // namespace

Shrunk shrink(const Catalog& catalog, const Job& job, const CaseResult& failed,
              const Executor& execute, double seconds) {
  try {
    // The failure may be of the second call's inputs.
    for (const auto& load : {job.load, job.load_fresh}) {
      if (!load) break;
      Shrinker shrinker(catalog, execute, failed, load(), seconds);
      const bool finished = shrinker.run();
      if (shrinker.repeats()) return save_shrunk(catalog, job, shrinker, finished);
    }
    return {"", "", "not shrunk: it was not seen to fail alike again"};
  } catch (const InputError& error) {
    return {"", "", fmt::format("not shrunk: {}", error.what())};
  } catch (const Interrupted&) {
    return {"", "", "not shrunk: interrupted"};
  }
}

}  // namespace moe
