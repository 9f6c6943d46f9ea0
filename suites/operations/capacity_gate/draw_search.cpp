// Once the thresholds are fixed, giving draw drops to experts is a bipartite matching. So a
// backtracking search only decides, one branch at a time, whether an expert is full by some key.
//
// An example, with a capacity of 1 and `drop` = position. Slot 1 of token 0 is a tie of experts 1
// and 2, and the draw drops it. Slot 1 of token 1 asks for expert 1, and that of token 2 for expert
// 2; the draw spares both. If token 1 shows a -1 there, the search assumes that expert 1 is full by
// then, and matches token 0 to it. If token 2 does too, token 0 would have to fill both experts, so
// every branch fails. docs/dropped-routes.md has each step.
#include "suites/operations/capacity_gate/draw_search.hpp"

#include <algorithm>

#include "harness/core/errors.hpp"

namespace moe::capacity_gate {
namespace {

using reference::kInfinity;

// Counted in candidates visited after the first dead end, so that it is the same on any machine.
constexpr int64_t kMostBacktrackingWork = 400'000'000;

// A maximum bipartite matching of tokens to experts with limited room, grown by augmenting paths.
class Matching {
 public:
  Matching(const std::vector<std::vector<int64_t>>& edges, std::vector<int64_t> room)
      : edges_(edges), room_(std::move(room)), matched_(room_.size()), visited_(room_.size()) {}

  // Returns whether the token can be matched as well as all that are matched already.
  bool add(size_t token) {
    // After a failure the experts stay visited: no later path through them can find room either.
    newly_visited_.clear();
    if (!augment(token)) return false;
    for (const int64_t expert : newly_visited_) visited_[expert] = false;
    return true;
  }

  bool all_full() const { return std::ranges::count(room_, 0) == std::ssize(room_); }

 private:
  // Takes a free place, or else that of a token which can move to another expert.
  bool augment(size_t token) {
    for (const int64_t expert : edges_[token]) {
      if (room_[expert] == 0) continue;
      --room_[expert];
      matched_[expert].push_back(token);
      return true;
    }
    for (const int64_t expert : edges_[token]) {
      if (visited_[expert]) continue;
      visited_[expert] = true;
      newly_visited_.push_back(expert);
      for (size_t& other : matched_[expert]) {
        if (!augment(other)) continue;
        other = token;
        return true;
      }
    }
    return false;
  }

  const std::vector<std::vector<int64_t>>& edges_;  // each token's experts
  std::vector<int64_t> room_;
  std::vector<std::vector<size_t>> matched_;  // each expert's tokens
  std::vector<bool> visited_;
  std::vector<int64_t> newly_visited_;
};

class DrawSearch {
 public:
  explicit DrawSearch(const Queues& queues)
      : queues_(queues), tokens_(queues.tokens_with_drops()), thresholds_(queues.experts()) {
    for (int64_t expert = 0; expert < queues.experts(); ++expert) {
      if (queues.room(expert) == 0) thresholds_[expert].full_by = queues.least_threshold(expert);
    }
    // Routes early in the queues are matched first, so that a threshold can drop those left over.
    std::ranges::stable_sort(tokens_, {}, [](const TokenRoutes* token) {
      return token->key(token->candidates[token->strongest_choice()[1]], 1).lo;
    });
  }

  const TokenRoutes* run() {
    const TokenRoutes* blamed = nullptr;  // a token of the first dead end
    for (;;) {
      const Attempt strict = attempt(Mode::kStrict);
      if (strict.succeeded()) return nullptr;
      const Attempt relaxed = attempt(Mode::kRelaxed);
      // A branch is sought first among the tokens that need one.
      if (relaxed.succeeded() && (branch(strict.unexplained) || branch(tokens_))) continue;
      if (blamed == nullptr) {
        const Tokens& unexplained = (relaxed.unexplained.empty() ? strict : relaxed).unexplained;
        blamed = unexplained.empty() ? tokens_.front() : unexplained.front();
        work_ = 0;
      }
      if (!backtrack()) return blamed;
      if (work_ > kMostBacktrackingWork) {
        throw MachineError(
            "too many tied routes are hidden behind the draw to decide the capacity rule");
      }
    }
  }

 private:
  using Tokens = std::vector<const TokenRoutes*>;

  enum class Mode : uint8_t {
    kStrict,   // only the thresholds assumed so far drop routes, so a success is a solution
    kRelaxed,  // so does any that is not ruled out, so a failure is a dead end
  };
  // The keys between which an expert's threshold is assumed to lie.
  struct Threshold {
    double not_full_by = -kInfinity;
    double full_by = kInfinity;
  };
  // The assumption that `expert` is full by `key`, or once that has failed, that it is not.
  struct Branch {
    int64_t expert;
    double key;
    Threshold before;
    bool negated = false;
  };
  struct Attempt {
    Tokens unexplained;
    bool experts_filled = false;  // all those that are assumed to be full

    bool succeeded() const { return unexplained.empty() && experts_filled; }
  };

  bool is_capacity_drop(const TokenRoutes& token, const Candidate& candidate, size_t slot,
                        Mode mode) {
    ++work_;
    const Threshold& threshold = thresholds_[candidate.expert];
    const double key = token.key(candidate, slot).hi;
    return key >= threshold.full_by || (mode == Mode::kRelaxed && key > threshold.not_full_by &&
                                        queues_.may_be_capacity_drop(token, candidate, slot));
  }

  // Whether the token can have `fixed` in `fixed_slot`, with a cause for its other -1 if it has
  // one.
  bool fits_with(const TokenRoutes& token, const Candidate& fixed, size_t fixed_slot, Mode mode) {
    return token.has_choice([&](const Candidate& other, size_t slot) {
      if (slot == fixed_slot) return &other == &fixed;
      return &other != &fixed &&
             (is_capacity_drop(token, other, slot, mode) ||
              (mode == Mode::kRelaxed && queues_.may_be_draw_drop(other, slot)));
    });
  }

  // The experts in which the token's slot 1 can hold a place as a draw drop.
  std::vector<int64_t> edges_of(const TokenRoutes& token, Mode mode) {
    std::vector<int64_t> experts;
    if (!token.is_dropped(1)) return experts;
    for (const Candidate& candidate : token.candidates) {
      if (!candidate.kept && queues_.may_be_draw_drop(candidate, 1) &&
          token.key(candidate, 1).lo <= thresholds_[candidate.expert].full_by &&
          fits_with(token, candidate, 1, mode)) {
        experts.push_back(candidate.expert);
      }
    }
    return experts;
  }

  // A token that capacity drops cannot explain must be matched, and an expert that is assumed to be
  // full must be filled. By the theorem of Mendelsohn and Dulmage, one matching does both if there
  // is one for each, so the two are sought apart.
  Attempt attempt(Mode mode) {
    std::vector<std::vector<int64_t>> edges;
    edges.reserve(tokens_.size());
    for (const TokenRoutes* token : tokens_) edges.push_back(edges_of(*token, mode));
    std::vector<int64_t> room;
    std::vector<int64_t> to_fill;
    for (int64_t expert = 0; expert < queues_.experts(); ++expert) {
      room.push_back(queues_.room(expert));
      to_fill.push_back(thresholds_[expert].full_by < kInfinity ? room.back() : 0);
    }
    Matching of_tokens(edges, std::move(room));
    Matching of_experts(edges, std::move(to_fill));
    Attempt result;
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const TokenRoutes& token = *tokens_[i];
      const bool explained = token.has_choice(
          [&](const Candidate& c, size_t slot) { return is_capacity_drop(token, c, slot, mode); });
      if (!explained && !of_tokens.add(i)) result.unexplained.push_back(&token);
      of_experts.add(i);
    }
    result.experts_filled = of_experts.all_full();
    return result;
  }

  // Among these tokens' routes that may or may not be capacity drops, assumes that the one with the
  // least key is. Returns whether there was such a route.
  bool branch(const Tokens& tokens) {
    std::optional<Branch> best;
    for (const TokenRoutes* token : tokens) {
      for (size_t slot = 0; slot < 2; ++slot) {
        if (!token->is_dropped(slot)) continue;
        for (const Candidate& candidate : token->candidates) {
          const double key = token->key(candidate, slot).hi;
          if (!candidate.kept && (!best || key < best->key) &&
              !is_capacity_drop(*token, candidate, slot, Mode::kStrict) &&
              is_capacity_drop(*token, candidate, slot, Mode::kRelaxed) &&
              fits_with(*token, candidate, slot, Mode::kRelaxed)) {
            best = {candidate.expert, key, thresholds_[candidate.expert]};
          }
        }
      }
    }
    if (!best) return false;
    branches_.push_back(*best);
    thresholds_[best->expert].full_by = best->key;
    return true;
  }

  // Negates the latest branch that is not negated yet, and undoes those after it.
  bool backtrack() {
    for (; !branches_.empty(); branches_.pop_back()) {
      Branch& latest = branches_.back();
      thresholds_[latest.expert] = latest.before;
      if (latest.negated) continue;
      latest.negated = true;
      thresholds_[latest.expert].not_full_by = latest.key;
      return true;
    }
    return false;
  }

  const Queues& queues_;
  Tokens tokens_;
  std::vector<Threshold> thresholds_;
  std::vector<Branch> branches_;
  int64_t work_ = 0;
};

}  // namespace

const TokenRoutes* find_unexplained_token(const Queues& queues) { return DrawSearch(queues).run(); }

}  // namespace moe::capacity_gate
