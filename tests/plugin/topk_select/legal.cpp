#include "tests/plugin/topk_select/legal.hpp"

#include <algorithm>
#include <cmath>

namespace variants::topk_select {
namespace {

float sigmoid(const Problem& p, float logit) {
  return p.math.round(1 / p.math.round(1 + p.math.exp(-logit)));
}

Floats scores_of(const Problem& p, int64_t token) {
  const Arithmetic& math = p.math;
  const float cap = float_attribute(p.call, "softcap", 0);
  Floats z(p.experts);
  for (int e = 0; e < p.experts; ++e) {
    z[e] = math.round(p.logits.get_float(token, e));
    if (cap > 0) z[e] = math.round(cap * math.round(std::tanh(math.round(z[e] / cap))));
  }
  if (p.is("scoring", "softmax")) return math.softmax(z);
  if (p.is("scoring", "sigmoid")) {
    for (float& value : z) value = steps.sigmoid(p, value);
  }
  return z;
}

Token read_token(const Problem& p, int64_t index) {
  Token token{index, scores_of(p, index), Floats(p.experts)};
  for (int e = 0; e < p.experts; ++e) token.keys[e] = p.math.round(token.scores[e] + p.bias_of(e));
  return token;
}

Allowed in_best_groups(const Problem& p, const Floats& keys) {
  const auto groups = static_cast<int>(moe_integer(&p.call, "groups", 1));
  const int size = p.experts / groups;
  const bool by_max = size == 1 || p.is("group_score", "max");
  Floats group_scores;
  for (auto first = keys.begin(); first != keys.end(); first += size) {
    const Floats group(first, first + size);
    const Indices order = rank_by(group, Ties::kLowestIndex);
    group_scores.push_back(p.math.round(group[order[0]] + (by_max ? 0 : group[order[1]])));
  }
  Indices best = rank_by(group_scores, Ties::kAny);
  best.resize(moe_integer(&p.call, "top_groups", groups));
  Allowed allowed(p.experts);
  for (int e = 0; e < p.experts; ++e) allowed[e] = std::ranges::count(best, e / size) > 0;
  return allowed;
}

Indices top_k(const Problem& p, const Floats& keys, const Allowed& allowed) {
  Indices ids = rank_by(keys, p.is("ties", "lowest_index") ? Ties::kLowestIndex : Ties::kAny);
  std::erase_if(ids, [&](int e) { return !allowed[e]; });
  ids.resize(p.k);
  return ids;
}

// Worst first where any order is allowed, so that a check that expects the usual one shows.
void arrange(const Problem& p, Indices& ids) {
  if (moe_integer(&p.call, "sorted", 0) == 0) std::ranges::reverse(ids);
}

Indices select(const Problem& p, const Token& token) {
  Indices ids = steps.top_k(p, token.keys, in_best_groups(p, token.keys));
  steps.arrange(p, ids);
  return ids;
}

Floats weights(const Problem&, const Token& token, const Indices& ids) {
  Floats chosen;
  for (const int id : ids) chosen.push_back(token.scores[id]);
  return chosen;
}

float epsilon(const Problem& p) {
  return std::max(p.math.round(float_attribute(p.call, "renormalize_eps", 0)), 1e-20F);
}

void renormalize(const Problem& p, Floats& chosen) {
  float sum = 0;
  for (const float weight : chosen) sum = p.math.round(sum + weight);
  const float divisor = sum + steps.epsilon(p);
  for (float& weight : chosen) weight = p.math.round(weight / divisor);
}

void route_all(const Problem& p) {
  const float scale = float_attribute(p.call, "scale", 1);
  for (int64_t index = 0; index < p.tokens; ++index) {
    const Token token = read_token(p, index);
    const Indices ids = steps.select(p, token);
    Floats chosen = steps.weights(p, token, ids);
    if (moe_integer(&p.call, "renormalize", 0) != 0) renormalize(p, chosen);
    for (int slot = 0; slot < p.k; ++slot) {
      output(p.call, "ids").set(index, slot, ids[slot]);
      output(p.call, "weights").set(index, slot, p.math.round(chosen[slot] * scale));
    }
  }
}

}  // namespace

constexpr Steps legal{
    .route_all = route_all,
    .sigmoid = sigmoid,
    .select = select,
    .top_k = top_k,
    .arrange = arrange,
    .weights = weights,
    .epsilon = epsilon,
};
Steps steps = legal;

void run(const moe_call& call) { steps.route_all(Problem{call}); }

}  // namespace variants::topk_select
