#include "suites/operations/capacity_gate/routes.hpp"

#include <fmt/core.h>

#include "reference/capacity_gate/capacity_gate.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/eigen_views.hpp"
#include "suites/operations/capacity_gate/logit_rows.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

using reference::Bounded;
using reference::GateRow;
using reference::Weighting;

std::string weight_rule(Weighting weighting) {
  constexpr std::array kWords{"logit", "probability", "probability over the sum of the k chosen",
                              "probability over the sum of the token's kept routes"};
  return fmt::format("a kept route's weight must be its {}",
                     kWords[static_cast<size_t>(weighting)]);
}

class TokenCheck {
 public:
  TokenCheck(const CaseData& data, size_t rank, int64_t first_turn,
             const std::vector<bool>& may_drop, MemoryBudget& memory, Verdict& verdict)
      : inputs_(data.ranks[rank].inputs),
        shape_(shape_of(inputs_)),
        k_(data.attributes.integer("k")),
        drop_(data.attributes.text("drop")),
        weighting_(chosen<Weighting>(data.attributes, weighting_field())),
        arithmetic_(reference::Format::named(data.attributes.text("compute"))),
        logits_(arithmetic_, inputs_, data.attributes.real("noise_eps")),
        draw_(find(inputs_, "draw")),
        first_turn_(first_turn),
        may_drop_(may_drop),
        memory_(memory),
        rank_place_(Place::on_rank(data, rank)),
        verdict_(verdict),
        ids_(data.ranks[rank].outputs.at("ids"), shape_.experts, true),
        weights_(data.ranks[rank].outputs.at("weights"), "weights", weight_rule(weighting_),
                 verdict) {
    if (const Tensor* scores = find(data.ranks[rank].outputs, "scores")) {
      scores_.emplace(*scores, "scores",
                      weighting_ == Weighting::kLogit
                          ? "'scores' must be the logits"
                          : "'scores' must be the softmax of the logits",
                      verdict);
    }
    routes_.loads.resize(shape_.experts);
    routes_.probability_sums.resize(shape_.experts);
  }

  RankRoutes run(int64_t first, int64_t end) {
    const Tensor* mask = find(inputs_, "mask");
    for (token_ = first; token_ < end; ++token_) {
      place_ = rank_place_.at("token", token_);
      is_real(mask, token_) ? check_real_token() : check_padding();
    }
    return std::move(routes_);
  }

 private:
  void check_padding() {
    ids_.read(token_, place_, verdict_);
    for (int64_t slot = 0; slot < k_; ++slot) {
      if (ids_.row()[slot] == -1) continue;
      routes_.legal_choices = false;
      verdict_.fail("padding", [&](Failure& failure) {
        failure = {"padding",
                   "a padding token must get the id -1",
                   place_.at("slot", slot).list(),
                   std::to_string(ids_.row()[slot]),
                   "-1",
                   {},
                   0};
      });
    }
  }

  void check_real_token() {
    reference::Logits z = logits_.row(token_);
    const std::vector<int64_t> unknown(k_, -1);
    const bool sound = ids_.read(token_, place_, verdict_);
    const GateRow row(arithmetic_, weighting_, std::move(z), sound ? ids_.row() : unknown);
    ++routes_.real_tokens;
    routes_.squared_log_sums += row.log_sum_exp().squared();
    for (int64_t e = 0; e < shape_.experts; ++e) {
      routes_.probability_sums[e] += row.probabilities()[e];
    }
    if (scores_) check_scores(row, *scores_);

    std::optional<TokenRoutes> token = sound ? check_choice(row) : std::nullopt;
    if (!token) {
      routes_.legal_choices = false;
      return;
    }
    for (int64_t slot = 0; slot < k_; ++slot) {
      if (token->slots[slot] != TokenRoutes::kHidden) check_kept_route(row, *token, slot);
    }
    if (std::ranges::count(token->slots, TokenRoutes::kHidden) == 0) return;
    keep_contenders_that_matter(*token);
    for (Contender& contender : token->contenders) {
      if (contender.shown) continue;
      const Bounded merit = as_compared(row.hidden_merit(contender.expert));
      contender.turn = turn_of(merit);
      contender.draw_may_drop = draw_ != nullptr && 2 * merit.lo < draw().hi;
    }
    memory_.take(2 * sizeof(TokenRoutes) + token->contenders.size() * sizeof(Contender));
    routes_.open_tokens.push_back(std::move(*token));
  }

  // In a row of ties every expert is a contender. One that can have dropped no route fills no
  // hidden slot; it can only stand in a weaker one's way, and the strongest such does that for all.
  void keep_contenders_that_matter(TokenRoutes& token) const {
    const std::vector<int> freely = token.fill_freely();  // these explain a wrong drop
    const int last_chosen = std::ranges::max(freely);
    std::vector<Contender> kept;
    bool has_blocker = false;
    for (int i = 0; i < std::ssize(token.contenders); ++i) {
      const Contender& contender = token.contenders[i];
      if (contender.shown) {
        token.slots[ids_.slot_of(contender.expert)] = static_cast<int>(kept.size());
      } else if (!may_drop_[contender.expert] && std::exchange(has_blocker, true) &&
                 (i > last_chosen || std::ranges::count(freely, i) == 0)) {
        continue;
      }
      kept.push_back(contender);
    }
    kept.shrink_to_fit();
    token.contenders = std::move(kept);
  }

  void check_scores(const GateRow& row, FloatOutput& scores) const {
    const reference::Row got = read_row(scores.tensor(), token_);
    for (int64_t e = 0; e < shape_.experts; ++e) {
      if (!scores.admits(got[e], row.score(e)))
        scores.fail(got[e], row.score(e), place_.at("expert", e));
    }
  }

  // The token's routes, if its ids are the k best in order, whatever the dropped ones hide.
  std::optional<TokenRoutes> check_choice(const GateRow& row) const {
    TokenRoutes token{place_,
                      {},
                      std::vector<int>(k_, TokenRoutes::kHidden),
                      drop_ == "slot" ? static_cast<double>(shape_.tokens) : 0,
                      {}};
    token.contenders.reserve(row.contenders().size());
    for (const int64_t expert : row.contenders()) {
      const int64_t slot = ids_.slot_of(expert);
      if (slot >= 0) token.slots[slot] = static_cast<int>(token.contenders.size());
      token.contenders.push_back(
          {expert, row.order(expert).lo, row.order(expert).hi, {}, slot >= 0, false});
    }
    const std::vector<int> filled = token.fill_freely();
    int64_t slot = 0;
    // A slot that is shown but counts as hidden names an expert that is no contender.
    while (slot < std::ssize(filled) && (ids_.row()[slot] < 0 || token.slots[slot] >= 0)) ++slot;
    if (slot == k_) return token;

    int best = 0;
    while (std::count(filled.begin(), filled.begin() + slot, best) > 0) ++best;
    const int64_t wanted = token.contenders[best].expert;
    // If the slot is dropped, the fault is that its expert shows in a later one.
    if (ids_.row()[slot] < 0 && ids_.slot_of(wanted) >= 0) {
      report_choice(row, ids_.slot_of(wanted), row.contenders()[ids_.slot_of(wanted)]);
    } else {
      report_choice(row, slot, wanted);
    }
    return std::nullopt;
  }

  void report_choice(const GateRow& row, int64_t slot, int64_t wanted) const {
    verdict_.fail("top_k", [&](Failure& failure) {
      const auto describe = [&](int64_t e) {
        return fmt::format("expert {} (p {})", e, number(row.order(e).value));
      };
      const int64_t got = ids_.row()[slot];
      failure.message = "slot j must hold the expert with the j-th largest logit";
      failure.where = place_.at("slot", slot).list();
      failure.got = got < 0 ? "-1" : describe(got);
      failure.wanted = describe(wanted);
      if (got >= 0) failure.bound = gap_allowed(row.order(wanted), row.order(got));
    });
  }

  void check_kept_route(const GateRow& row, TokenRoutes& token, int64_t slot) {
    const Place place = place_.at("slot", slot);
    Contender& kept = token.contenders[token.slots[slot]];
    weights_.check(token_ * k_ + slot, row.weight(slot), place);
    if (scores_ && (weighting_ == Weighting::kLogit || weighting_ == Weighting::kSoftmax)) {
      check_same_bits(*scores_, kept.expert, slot);
    }
    const Bounded merit = as_compared(row.merit(slot));
    if (draw_ != nullptr && slot == 1 && 2 * merit.hi < draw().lo) {
      verdict_.fail("draw", [&](Failure& failure) {
        failure = {"draw",
                   "slot 1 must be dropped where twice its weight is below the draw",
                   place.list(),
                   fmt::format("expert {} (weight {})", kept.expert, number(merit.value)),
                   fmt::format("-1 (draw {})", number(draw().value)),
                   2 * (merit.hi - merit.value),
                   0};
      });
    }
    kept.turn = turn_of(merit);
    const double earliest = token.turn(kept, slot).earliest;
    ExpertLoad& load = routes_.loads[kept.expert];
    ++load.kept;
    load.first_choices += slot == 0 ? 1 : 0;
    if (!load.last || earliest >= load.last->earliest) load.last = {place, earliest};
  }

  // Outputs of different dtypes can only agree to the narrower one's precision.
  void check_same_bits(const FloatOutput& scores, int64_t expert, int64_t slot) const {
    const double weight = weights_.tensor().real(token_ * k_ + slot);
    const double score = scores.tensor().real(token_ * shape_.experts + expert);
    if (std::isnan(weight) || std::isnan(score)) return;  // already a failure of its own
    const bool same = scores.tensor().dtype() == weights_.tensor().dtype()
                          ? weight == score && std::signbit(weight) == std::signbit(score)
                          : weights_.format().stored(Bounded::exactly(score)).admits(weight) ||
                                scores.format().stored(Bounded::exactly(weight)).admits(score);
    if (same) return;
    verdict_.fail("weights_match_scores", [&](Failure& failure) {
      failure.message = "a kept route's weight must equal its entry in 'scores', bit for bit";
      failure.where = place_.at("slot", slot).list();
      failure.got = number(weight);
      failure.wanted = number(score);
    });
  }

  // An implementation may compare weights before or after it stores them.
  Bounded as_compared(const Bounded& merit) const {
    if (merit.lo == merit.hi && weights_.format().holds(merit.value)) return merit;
    const Bounded stored = weights_.format().stored(merit);
    return weighting_ == Weighting::kLogit ? stored : stored.at_least(0);
  }

  Bounded draw() const { return arithmetic_.operand(draw_->real(token_)); }

  Turn turn_of(const Bounded& merit) const {
    constexpr double kFar = std::numeric_limits<double>::max();
    if (drop_ == "any") return {0, 1};
    if (drop_ == "weight") return {std::max(-merit.hi, -kFar), std::min(-merit.lo, kFar)};
    const auto position = static_cast<double>(first_turn_ + token_);
    return {position, position};
  }

  const Tensors& inputs_;
  GateShape shape_;
  int64_t k_;
  const std::string& drop_;
  Weighting weighting_;
  reference::Arithmetic arithmetic_;
  LogitRows logits_;
  const Tensor* draw_;
  int64_t first_turn_;
  const std::vector<bool>& may_drop_;
  MemoryBudget& memory_;
  Place rank_place_;
  Verdict& verdict_;
  IdRows ids_;
  FloatOutput weights_;
  std::optional<FloatOutput> scores_;
  RankRoutes routes_;
  int64_t token_ = 0;
  Place place_;
};

void append_later_tokens(RankRoutes& all, RankRoutes later) {
  all.legal_choices = all.legal_choices && later.legal_choices;
  all.real_tokens += later.real_tokens;
  all.squared_log_sums += later.squared_log_sums;
  std::ranges::move(later.open_tokens, std::back_inserter(all.open_tokens));
  for (size_t e = 0; e < all.loads.size(); ++e) {
    ExpertLoad& load = all.loads[e];
    const ExpertLoad& more = later.loads[e];
    all.probability_sums[e] += later.probability_sums[e];
    load.kept += more.kept;
    load.first_choices += more.first_choices;
    if (more.last && (!load.last || more.last->earliest >= load.last->earliest))
      load.last = more.last;
  }
}

}  // namespace

RankRoutes check_tokens(const CaseData& data, size_t rank, int64_t first_turn,
                        const std::vector<bool>& may_drop, MemoryBudget& memory, Verdict& verdict) {
  const GateShape shape = shape_of(data.ranks[rank].inputs);
  // Each chunk keeps a table of the experts, so it gets at least 128 tokens.
  const Chunks chunks(shape.tokens, std::clamp<int64_t>(shape.experts, 128, 1024));
  const auto check = [&](int64_t first, int64_t end, Verdict& part) {
    return TokenCheck(data, rank, first_turn, may_drop, memory, part).run(first, end);
  };
  if (chunks.count() <= 1) return check(0, shape.tokens, verdict);
  std::vector<RankRoutes> parts(chunks.count());
  std::vector<Verdict> verdicts(chunks.count());
  chunks.run([&](int64_t chunk, int64_t first, int64_t end) {
    parts[chunk] = check(first, end, verdicts[chunk]);
  });
  for (const Verdict& part : verdicts) verdict.merge(part);
  for (RankRoutes& part : std::span(parts).subspan(1))
    append_later_tokens(parts.front(), std::move(part));
  return std::move(parts.front());
}

}  // namespace moe::gates
