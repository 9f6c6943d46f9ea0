#include "harness/cases/verdict.hpp"

namespace moe {

void Verdict::add(const Failure& failure) {
  const auto known = std::ranges::find(failures_, failure.rule, &Failure::rule);
  if (known == failures_.end()) {
    failures_.push_back(failure);
  } else {
    known->more += failure.more + 1;
  }
}

void Verdict::merge(const Verdict& other) {
  for (const Failure& failure : other.failures_) add(failure);
  for (const auto& [output, share] : other.shares_) note_share(output, share);
}

void Verdict::extend_messages(std::string_view more) {
  for (Failure& failure : failures_) failure.message += more;
}

void Verdict::note_share(std::string_view output, double share) {
  const auto known = shares_.find(output);
  if (known == shares_.end()) {
    shares_.emplace(output, share);
  } else {
    known->second = std::max(known->second, share);
  }
}

}  // namespace moe
