// On tiny cases full of exact ties, the checker must agree with a search of all legal answers.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "harness/grids/cover.hpp"
#include "harness/spec/validate.hpp"
#include "suites/catalog.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::capacity_gate {
namespace {

using Ids = std::vector<int>;

struct TinyGate {
  static constexpr int kTokens = 3;
  static constexpr int kExperts = 3;
  static constexpr int kSlots = 2;
  static constexpr int kRoutes = kTokens * kSlots;

  std::vector<double> logits;  // also the weights
  std::vector<double> draw;    // empty for none
  int capacity;
  std::string drop;

  double weight(int route, int expert) const { return logits[route / kSlots * kExperts + expert]; }

  bool is_top_k(const Ids& asked) const {
    for (int route = 0; route < kRoutes; route += kSlots) {
      const int first = asked[route];
      const int second = asked[route + 1];
      if (first == second || weight(route, first) < weight(route, second) ||
          weight(route, second) < weight(route, 3 - first - second)) {
        return false;
      }
    }
    return true;
  }

  double priority(int route, int expert) const {
    if (drop == "position") return -route;
    if (drop == "slot") return -(route % kSlots * kRoutes + route);
    return drop == "weight" ? weight(route, expert) : 0;
  }

  bool may_keep(const Ids& asked, unsigned kept) const {
    for (int route = 0; route < kRoutes; ++route) {
      int held = 0;
      for (int other = 0; other < kRoutes; ++other) {
        if (asked[other] != asked[route] || (kept >> other & 1U) == 0) continue;
        ++held;
        const bool overtakes = priority(other, asked[route]) < priority(route, asked[route]);
        if ((kept >> route & 1U) == 0 && overtakes) return false;
      }
      if (held != std::min<int64_t>(capacity, std::ranges::count(asked, asked[route]))) {
        return false;
      }
    }
    return true;
  }

  double aux_loss(const Ids& asked) const {
    double sum = 0;
    for (int route = 0; route < kRoutes; route += kSlots) {
      const double total =
          std::exp(weight(route, 0)) + std::exp(weight(route, 1)) + std::exp(weight(route, 2));
      for (const int expert : asked) sum += std::exp(weight(route, expert)) / total;
    }
    return sum * kExperts / kSlots / kTokens / kTokens;
  }

  // Every legal output, with the auxiliary losses that may go with it.
  std::map<Ids, std::set<double>> legal_answers() const {
    std::map<Ids, std::set<double>> answers;
    for (const Combination& combination : cover_product(std::vector<size_t>(kRoutes, kExperts))) {
      const Ids asked(combination.begin(), combination.end());
      if (!is_top_k(asked)) continue;
      for (unsigned kept = 0; kept < 1U << kRoutes; ++kept) {
        if (!may_keep(asked, kept)) continue;
        Ids ids = asked;
        for (int route = 0; route < kRoutes; ++route) {
          const bool drawn = !draw.empty() && route % kSlots == 1 &&
                             2 * weight(route, asked[route]) < draw[route / kSlots];
          if (drawn || (kept >> route & 1U) == 0) ids[route] = -1;
        }
        answers[ids].insert(aux_loss(asked));
      }
    }
    return answers;
  }

  CaseData as_case() const {
    CaseData data;
    data.attributes = {
        {"k", kSlots}, {"weighting", "logit"}, {"capacity", capacity}, {"drop", drop}};
    Tensors& inputs = data.ranks.emplace_back().inputs;
    inputs.emplace("logits", Tensor::of(DType::kF32, {kTokens, kExperts}, logits));
    if (!draw.empty()) inputs.emplace("draw", Tensor::of(DType::kF32, {kTokens}, draw));
    validate_inputs(catalog().operation("capacity_gate"), data);
    return data;
  }

  Verdict verdict_on(CaseData& data, const Ids& ids, std::optional<double> aux = {}) const {
    std::vector<double> weights(kRoutes);
    for (int route = 0; route < kRoutes; ++route) {
      weights[route] = weight(route, std::max(ids[route], 0));
    }
    Tensors& outputs = data.ranks[0].outputs = {
        {"ids", Tensor::of(DType::kI32, {kTokens, kSlots}, {ids.begin(), ids.end()})},
        {"weights", Tensor::of(DType::kF32, {kTokens, kSlots}, weights)}};
    if (aux) outputs.emplace("aux_loss", Tensor::of(DType::kF32, {}, {*aux}));
    Verdict verdict;
    judge(data, verdict);
    return verdict;
  }

  bool passes(CaseData& data, const Ids& ids, std::optional<double> aux = {}) const {
    return verdict_on(data, ids, aux).passed();
  }
};

TinyGate tiny_gate(int trial) {
  RandomStream random(trial);
  const std::array<const char*, 4> policies{"any", "position", "slot", "weight"};
  TinyGate gate{{}, {}, static_cast<int>(random.below(100, 3)), policies[trial % 4]};
  for (int i = 0; i < 9; ++i) {
    gate.logits.push_back(0.125 + 0.25 * static_cast<double>(random.below(i, 2)));
  }
  for (int t = 0; t < 3 && trial / 4 % 3 != 0; ++t) {
    gate.draw.push_back(0.1 + 0.4 * static_cast<double>(random.below(200 + t, 3)));
  }
  return gate;
}

// The legal answers, and all that differ from one in a single id.
std::set<Ids> neighbourhood(const std::map<Ids, std::set<double>>& legal) {
  std::set<Ids> near;
  for (const auto& answer : legal) {
    for (const Combination& change : cover_product({TinyGate::kRoutes, TinyGate::kExperts + 1})) {
      Ids ids = answer.first;
      ids[change[0]] = static_cast<int>(change[1]) - 1;
      near.insert(ids);
    }
  }
  return near;
}

// The example of docs/dropped-routes.md.
TinyGate worked_example(std::vector<double> draw) {
  return {.logits = {0.4, 0.2, 0.2, 0.4, 0.2, 0.1, 0.4, 0.1, 0.2},
          .draw = std::move(draw),
          .capacity = 1,
          .drop = "position"};
}

void expect_only_legal(const TinyGate& gate, const std::set<Ids>& answers) {
  const auto legal = gate.legal_answers();
  EXPECT_EQ(legal.size(), answers.size());
  CaseData data = gate.as_case();
  for (const Ids& ids : answers) {
    EXPECT_TRUE(legal.contains(ids) && gate.passes(data, ids)) << testing::PrintToString(ids);
  }
}

void expect_failure(const TinyGate& gate, const Ids& ids, std::string_view rule,
                    const decltype(Failure::where)& where) {
  CaseData data = gate.as_case();
  const Verdict verdict = gate.verdict_on(data, ids);
  ASSERT_EQ(verdict.failures().size(), 1U);
  EXPECT_EQ(verdict.failures().front().rule, rule);
  EXPECT_EQ(verdict.failures().front().where, where);
}

TEST(GateCheck, WorkedExampleWithoutADraw) {
  const TinyGate gate = worked_example({});
  expect_only_legal(gate, {{0, 1, -1, -1, -1, 2}, {0, 2, -1, 1, -1, -1}});
  expect_failure(gate, {0, 1, -1, -1, -1, -1}, "dropped_with_room", {{"token", 2}, {"slot", 1}});
  expect_failure(gate, {-1, 1, 0, -1, -1, 2}, "drop_order", {{"token", 0}, {"slot", 0}});
  expect_failure(gate, {0, 1, -1, 1, -1, 2}, "capacity_exceeded", {{"token", 1}, {"slot", 1}});
}

TEST(GateCheck, WorkedExampleWithADraw) {
  const TinyGate gate = worked_example({0.9, 0.1, 0.1});
  expect_only_legal(gate, {{0, -1, -1, -1, -1, 2}, {0, -1, -1, 1, -1, -1}});
  expect_failure(gate, {0, -1, -1, -1, -1, -1}, "capacity_with_draw", {{"token", 0}});
}

TEST(GateCheck, AcceptsExactlyTheLegalIds) {
  for (int trial = 0; trial < 240; ++trial) {
    const TinyGate gate = tiny_gate(trial);
    const auto legal = gate.legal_answers();
    ASSERT_FALSE(legal.empty());
    CaseData data = gate.as_case();
    for (const Ids& ids : neighbourhood(legal)) {
      ASSERT_EQ(gate.passes(data, ids), legal.contains(ids))
          << "trial " << trial << testing::PrintToString(ids);
    }
  }
}

TEST(GateCheck, AcceptsTheLossOfEachHiddenChoiceAndNothingBetween) {
  int gaps = 0;
  for (int trial = 0; trial < 120; ++trial) {
    const TinyGate gate = tiny_gate(trial);
    CaseData data = gate.as_case();
    const auto legal = gate.legal_answers();
    std::set<double> all_losses;
    for (const auto& answer : legal) {
      for (const double loss : answer.second) all_losses.insert(static_cast<float>(loss));
    }
    for (const auto& [ids, losses] : legal) {
      double previous = *losses.begin();
      for (const double loss : losses) {
        ASSERT_TRUE(gate.passes(data, ids, loss)) << "trial " << trial;
        if (loss - previous > 1e-4) {
          ++gaps;
          ASSERT_FALSE(gate.passes(data, ids, (loss + previous) / 2)) << "trial " << trial;
        }
        previous = loss;
      }
      for (const double other : all_losses) {
        const auto near = losses.lower_bound(other - 1e-4);
        if (near != losses.end() && *near < other + 1e-4) continue;
        ASSERT_FALSE(gate.passes(data, ids, other)) << "trial " << trial;
      }
    }
  }
  EXPECT_GT(gaps, 50);
}

}  // namespace
}  // namespace moe::capacity_gate
