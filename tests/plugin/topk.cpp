#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/plugin/variant.hpp"

namespace variants {
namespace {

class Router {
 public:
  explicit Router(const moe_call& call)
      : call_(call),
        math_(call),
        logits_(moe_input(&call, "logits")),
        bias_(moe_input(&call, "bias")),
        experts_(static_cast<int>(logits_.extent(1))),
        k_(static_cast<int>(moe_integer(&call, "k", 0))),
        lowest_index_(moe_is(&call, "ties", "lowest_index") != 0) {}

  void route(int64_t token) {
    const std::vector<float> scores = score(token);
    std::vector<float> keys = scores;
    for (int e = 0; e < experts_; ++e) keys[e] = math_.round(keys[e] + bias(e));
    std::vector<int> ids = choose(keys);
    if (!plays("plain") && moe_integer(&call_, "sorted", 0) == 0) std::ranges::reverse(ids);

    if (plays("misroutes_a_marked_token") && logits_.get(token, ids.back()) == 7.25) {
      ids.back() = static_cast<int>(std::ranges::min_element(keys) - keys.begin());
    }

    std::vector<float> weights;
    float sum = 0;
    float largest = 0;
    for (const int id : ids)
      largest = std::max(largest, std::abs(scores[std::min(id, experts_ - 1)]));
    for (const int id : ids) {
      const int e = std::min(id, experts_ - 1);
      float weight = scores[e];
      if (plays("bias_in_weights")) weight = keys[e];
      const float recovered = keys[e] - bias(e);
      const bool is_harmless = std::abs(recovered - weight) <= largest / 65;
      if (plays("weights_lost_in_the_bias") || (plays("shuffled") && is_harmless))
        weight = recovered;
      weights.push_back(weight);
      sum = math_.round(sum + weight);
    }
    for (int slot = 0; slot < k_; ++slot) {
      Table(moe_output(&call_, "ids")).set(token, slot, ids[slot]);
      Table(moe_output(&call_, "weights")).set(token, slot, finish(weights[slot], sum));
    }
  }

 private:
  float bias(int expert) const { return bias_ ? math_.round(bias_.single(0, expert)) : 0; }

  std::vector<float> score(int64_t token) const {
    const auto cap = static_cast<float>(moe_real(&call_, "softcap", 0));
    std::vector<float> z(experts_);
    for (int e = 0; e < experts_; ++e) {
      z[e] = math_.round(logits_.single(token, e));
      if (cap > 0) z[e] = math_.round(cap * math_.round(std::tanh(math_.round(z[e] / cap))));
    }
    if (moe_is(&call_, "scoring", "softmax") != 0) return math_.softmax(z);
    if (moe_is(&call_, "scoring", "sigmoid") != 0) {
      for (float& value : z) {
        value = plays("tanh_sigmoid") ? (1 + std::tanh(value / 2)) / 2
                                      : math_.round(1 / math_.round(1 + math_.exp(-value)));
      }
    }
    return z;
  }

  std::vector<bool> taking_part(const std::vector<float>& keys) {
    const auto groups = static_cast<int>(moe_integer(&call_, "groups", 1));
    const int size = experts_ / groups;
    std::vector<float> group_scores;
    for (auto first = keys.begin(); first != keys.end(); first += size) {
      const std::vector<float> group(first, first + size);
      const std::vector<int> order = rank_by(group, true, random_);
      const bool by_max = size == 1 || moe_is(&call_, "group_score", "max") != 0;
      group_scores.push_back(math_.round(group[order[0]] + (by_max ? 0 : group[order[1]])));
    }
    std::vector<int> best = rank_by(group_scores, false, random_);
    best.resize(moe_integer(&call_, "top_groups", groups));
    std::vector<bool> allowed(experts_);
    for (int e = 0; e < experts_; ++e) allowed[e] = std::ranges::count(best, e / size) > 0;
    return allowed;
  }

  std::vector<int> choose(std::vector<float> keys) {
    const bool all_nan = std::ranges::all_of(keys, [](float key) { return std::isnan(key); });
    if (all_nan && plays("nan_row_repeats")) return std::vector<int>(k_);
    std::vector<bool> allowed = taking_part(keys);
    for (int e = 0; e < experts_ && plays("group_mask_zero"); ++e) {
      if (!allowed[e]) keys[e] = 0;
      allowed[e] = true;
    }
    if (plays("padded_lanes_compete") && moe_is(&call_, "scoring", "sigmoid") != 0) {
      keys.resize(std::bit_ceil(keys.size()), 0.5F);
      allowed.resize(keys.size(), true);
    }
    // Lanes past the last expert hold -inf, whose sigmoid is 0.
    if (plays("padding_beats_nan") && moe_is(&call_, "scoring", "sigmoid") != 0 && experts_ < 32) {
      keys.resize(32, 0.0F);
      allowed.resize(32, true);
    }
    if (plays("index_in_low_bits")) {
      const uint32_t low_bits = std::bit_ceil(static_cast<uint32_t>(experts_)) - 1;
      for (float& key : keys) key = std::bit_cast<float>(std::bit_cast<uint32_t>(key) & ~low_bits);
    }
    std::vector<int> ids = rank_by(keys, lowest_index_, random_);
    std::erase_if(ids, [&](int e) { return !allowed[e]; });
    ids.resize(k_);
    if (all_nan && plays("nan_row_out_of_range")) ids[0] = experts_ + 1;
    return ids;
  }

  float epsilon() const {
    if (plays("zero_over_zero")) return 0;
    if (plays("large_epsilon")) return 1e-12F;
    if (plays("epsilon_of_1e-6")) return 1e-6F;
    if (plays("epsilon_of_1e-9")) return 1e-9F;
    const float declared = math_.round(static_cast<float>(moe_real(&call_, "renormalize_eps", 0)));
    return std::max(declared, 1e-20F);
  }

  float finish(float weight, float sum) const {
    if (moe_integer(&call_, "renormalize", 0) != 0) {
      weight = math_.round(weight / (sum + epsilon()));
    }
    return math_.round(weight * static_cast<float>(moe_real(&call_, "scale", 1)));
  }

  const moe_call& call_;
  Arithmetic math_;
  Table logits_;
  Table bias_;
  int experts_;
  int k_;
  bool lowest_index_;
  std::mt19937 random_;
};

}  // namespace

int run_topk_select(const moe_call& call) {
  const int64_t tokens = moe_input(&call, "logits")->shape[0];
  if (tokens == 0 && plays("rejects_empty_batch")) return moe_report(&call, MOE_ERROR, "no tokens");
  Router router(call);
  for (int64_t token = 0; token < tokens; ++token) router.route(token);
  return MOE_OK;
}

}  // namespace variants
