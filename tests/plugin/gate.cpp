#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/plugin/variant.hpp"

namespace variants {
namespace {

struct Route {
  int64_t token;
  int slot;
  int expert;
  float weight;
  bool kept = true;
};

class Gate {
 public:
  explicit Gate(const moe_call& call)
      : call_(call),
        math_(call),
        tokens_(moe_output(&call, "ids")->shape[0]),
        experts_(
            static_cast<int>(input("x") ? input("weight").extent(0) : input("logits").extent(1))),
        k_(static_cast<int>(moe_integer(&call, "k", 0))),
        probability_sums_(experts_) {}

  int run() {
    const int64_t limit = capacity();
    if (limit > tokens_ && plays("rejects_large_capacity")) {
      return moe_report(&call_, MOE_ERROR, "selected index out of range");
    }
    for (int64_t token = 0; token < tokens_; ++token) route(token);
    if (plays("draw_frees_capacity")) apply_draw();
    if (limit >= 0 && !plays("capacity_ignored")) apply_capacity(limit);
    apply_draw();
    write_routes();
    write_losses();
    output("capacity").set(0, 0, static_cast<double>(limit));
    return MOE_OK;
  }

 private:
  Table input(const char* name) const { return Table(moe_input(&call_, name)); }
  Table output(const char* name) const { return Table(moe_output(&call_, name)); }
  bool is(const char* attribute, const char* value) const {
    return moe_is(&call_, attribute, value) != 0;
  }
  bool is_real(int64_t token) const { return !input("mask") || input("mask").get(0, token) != 0; }

  // `shuffled` works in f32, as DeepSpeed does, and the others in double.
  template <class Real>
  int64_t capacity_in(Real factor) const {
    const auto tokens = static_cast<Real>(tokens_);
    const auto experts = static_cast<Real>(plays("capacity_not_divided") ? 1 : experts_);
    const auto k = static_cast<Real>(k_);
    Real limit = std::ceil(tokens / experts * (k * factor));
    if (is("capacity_rule", "per_batch")) limit = std::ceil(factor * tokens);
    if (is("capacity_rule", "per_local_expert")) {
      limit = std::ceil(factor * tokens / (experts / static_cast<Real>(call_.world_size)));
    }
    if (is("capacity_rule", "floor_per_expert")) {
      limit = std::floor(k * std::ceil(factor * tokens) / experts);
    }
    return static_cast<int64_t>(limit);
  }

  int64_t capacity() const {
    const double factor = moe_real(&call_, "capacity_factor", -1);
    int64_t limit = moe_integer(&call_, "capacity", -1);
    if (factor >= 0) {
      limit = plays("shuffled") ? capacity_in(static_cast<float>(factor)) : capacity_in(factor);
    }
    return limit < 0 ? limit : std::max(limit, moe_integer(&call_, "min_capacity", 0));
  }

  float operand(float value) const {
    if (!plays("undeclared_tf32")) return math_.round(value);
    return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & 0xFFFFE000U);
  }

  std::vector<float> logits(int64_t token) const {
    const Table x = input("x");
    const auto epsilon = static_cast<float>(moe_real(&call_, "noise_eps", 0));
    std::vector<float> row(x ? x.extent(1) : 0);
    for (size_t d = 0; d < row.size(); ++d) {
      row[d] = operand(x.single(token, static_cast<int64_t>(d)));
    }
    std::vector<float> z(experts_);
    for (int e = 0; e < experts_; ++e) {
      float sum = x ? 0 : input("logits").single(token, e);
      for (size_t d = 0; d < row.size(); ++d) sum += row[d] * weights_[e * row.size() + d];
      z[e] = math_.round(sum);
      if (input("bias")) z[e] = math_.round(z[e] + math_.round(input("bias").single(0, e)));
      if (!input("noise")) continue;
      const float jitter = math_.round(1 - epsilon + 2 * epsilon * input("noise").single(token, e));
      z[e] = math_.round(plays("noise_multiplied") ? z[e] * jitter : z[e] + jitter);
    }
    return z;
  }

  std::vector<float> read_weights() const {
    std::vector<float> all;
    const Table weight = input("weight");
    for (int e = 0; weight && e < experts_; ++e) {
      for (int64_t d = 0; d < weight.extent(1); ++d) all.push_back(operand(weight.single(e, d)));
    }
    return all;
  }

  void route(int64_t token) {
    for (int slot = 0; slot < k_; ++slot) output("ids").set(token, slot, -1);
    if (!is_real(token) && !plays("padding_takes_capacity")) return;
    const std::vector<float> z = logits(token);
    const std::vector<float> p = math_.softmax(z);
    const std::vector<float>& scores = is("weighting", "logit") ? z : p;
    for (int e = 0; e < experts_; ++e) output("scores").set(token, e, scores[e]);
    const std::vector<int> best = rank_by(plays("plain") ? z : p, false, random_);
    float sum = 0;
    for (int slot = 0; slot < k_; ++slot) sum = math_.round(sum + p[best[slot]]);
    const bool normalised = is("weighting", "selected_softmax") ||
                            (is("weighting", "softmax") && plays("softmax_after_choice"));
    for (int slot = 0; slot < k_; ++slot) {
      const float score = scores[best[slot]];
      routes_.push_back({token, slot, best[slot], normalised ? math_.round(score / sum) : score});
    }
    if (!is_real(token)) return;
    for (int e = 0; e < experts_; ++e) probability_sums_[e] += p[e];
    squared_log_sums_ += math_.round(math_.log_sum_exp(z) * math_.log_sum_exp(z));
    ++real_tokens_;
  }

  // Under a shared budget, what is left of the owner's capacity after the ranks served earlier.
  std::vector<int64_t> quotas(int64_t limit) const {
    std::vector<int64_t> left(experts_, limit);
    if (call_.communicator == nullptr || plays("budget_not_shared")) return left;
    const int64_t width = experts_ + 1;
    std::vector<int64_t> table(call_.world_size * width);
    for (const Route& route : routes_) {
      table[call_.rank * width + route.expert] += route.kept ? 1 : 0;
    }
    table[call_.rank * width + experts_] = limit;
    sum_over_ranks(call_, table);
    const bool highest_first =
        plays("highest_rank_first") || (plays("other_ties") && is("drop", "any"));
    for (int e = 0; e < experts_; ++e) {
      if (!plays("capacity_of_the_asker")) {
        left[e] = table[e / (experts_ / call_.world_size) * width + experts_];
      }
      for (int rank = 0; rank < call_.world_size; ++rank) {
        if (highest_first ? rank > call_.rank : rank < call_.rank) {
          left[e] -= table[rank * width + e];
        }
      }
    }
    return left;
  }

  void apply_capacity(int64_t limit) {
    std::vector<float> priorities;
    for (const Route& route : routes_) {
      float priority = 0;
      if (is("drop", "slot") && !plays("slot_policy_ignored")) {
        priority = static_cast<float>(-route.slot);
      }
      if (is("drop", "weight")) priority = route.weight;
      priorities.push_back(priority);
    }
    std::vector<int64_t> left = quotas(limit);
    for (const int i : rank_by(priorities, is("drop", "position") || is("drop", "slot"), random_)) {
      Route& route = routes_[i];
      if (route.kept) route.kept = left[route.expert]-- > (plays("drops_one_too_many") ? 1 : 0);
    }
  }

  void apply_draw() {
    for (Route& route : routes_) {
      if (input("draw") && route.slot == 1 &&
          2 * route.weight < input("draw").single(0, route.token)) {
        route.kept = false;
      }
    }
  }

  void write_routes() {
    std::vector<float> kept_sums(tokens_);
    for (Route& route : routes_) {
      route.kept = route.kept && is_real(route.token);
      if (route.kept) kept_sums[route.token] = math_.round(kept_sums[route.token] + route.weight);
    }
    for (const Route& route : routes_) {
      if (!route.kept) continue;
      const float divisor =
          is("weighting", "kept_softmax") ? std::max(kept_sums[route.token], 0x1p-23F) : 1;
      output("ids").set(route.token, route.slot, route.expert);
      output("weights").set(route.token, route.slot, math_.round(route.weight / divisor));
    }
  }

  void write_losses() const {
    const bool by_kept = is("aux_loss", "kept");
    std::vector<float> counts(experts_);
    float routes = 0;
    for (const Route& route : routes_) {
      const bool dropped = !route.kept && (by_kept || plays("aux_loss_after_drop"));
      if (dropped || !is_real(route.token) || (route.slot > 0 && is("aux_loss", "first_choice"))) {
        continue;
      }
      ++counts[route.expert];
      ++routes;
    }
    float sum = 0;
    for (int e = 0; e < experts_; ++e) {
      sum += math_.round(counts[e] / routes) *
             math_.round(probability_sums_[e] / (by_kept ? routes : real_tokens_));
    }
    output("aux_loss").set(0, 0, math_.round(sum * static_cast<float>(experts_)));
    output("z_loss").set(0, 0, math_.round(squared_log_sums_ / real_tokens_));
  }

  const moe_call& call_;
  Arithmetic math_;
  int64_t tokens_;
  int experts_;
  int k_;
  std::vector<float> weights_ = read_weights();
  std::vector<Route> routes_;
  std::vector<float> probability_sums_;
  float squared_log_sums_ = 0;
  float real_tokens_ = 0;
  std::mt19937 random_;
};

}  // namespace

int run_capacity_gate(const moe_call& call) { return Gate(call).run(); }

}  // namespace variants
