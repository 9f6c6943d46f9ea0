#pragma once

#include <optional>
#include <vector>

#include "reference/topk_select/topk_select.hpp"
#include "suites/common/judging.hpp"

namespace moe::topk {

struct ChoiceRules {
  int64_t groups;
  int64_t top_groups;
  bool sorted;
  bool lowest_index;
};

// Whether some perturbation within the bounds makes one token's ids the best choice.
class ChoiceCheck {
 public:
  ChoiceCheck(const ChoiceRules& rules, const reference::TopkRow& row, const reference::Row& logits,
              const reference::Row& bias, const IdRows& ids, const Place& place);

  void run(Verdict& verdict) const;

 private:
  // An expert that should have had a slot's place, if its group took part.
  struct Objection {
    int64_t expert;
    int64_t slot;
    bool about_a_tie;
  };

  std::pair<double, double> identity_of(int64_t expert) const {
    return {logits_[expert], bias_[expert]};
  }
  std::optional<Objection> objection_in(int64_t first, int64_t end) const;
  void report(const Objection& objection, Verdict& verdict) const;
  void check_groups(Verdict& verdict) const;
  void check_order(Verdict& verdict) const;
  std::string describe(int64_t expert) const;

  const ChoiceRules& rules_;
  const reference::TopkRow& row_;
  const reference::BoundedRow& keys_;
  const reference::Row& logits_;
  const reference::Row& bias_;
  const IdRows& ids_;
  Place place_;
  int64_t weakest_;             // the chosen expert whose key can be raised least
  std::vector<int64_t> twins_;  // under `lowest_index`, the chosen by logit, bias and index
};

}  // namespace moe::topk
