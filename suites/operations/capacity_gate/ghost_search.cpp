// Once the cuts are fixed, placing ghosts is a bipartite matching. So the search only decides, one
// question at a time, whether an expert is full by some turn. Each step first tries to finish with
// the cuts fixed so far, and gives up a branch that fails even if every open question goes its way.
#include "suites/operations/capacity_gate/ghost_search.hpp"

#include <algorithm>

#include "harness/core/errors.hpp"

namespace moe::gates {
namespace {

using reference::kInfinity;

// Counted in contenders visited after the first wrong guess, so that it is the same on any machine.
constexpr int64_t kMostBacktrackingWork = 400'000'000;

// Assigns tokens to experts with limited room, by augmenting paths.
class Matching {
 public:
  Matching(const std::vector<std::vector<int64_t>>& options, std::vector<int64_t> room)
      : options_(options), room_(std::move(room)), members_(room_.size()), visited_(room_.size()) {}

  bool add(size_t token) {
    // Experts that a failed search visited stay closed: nothing can ever free them.
    trail_.clear();
    if (!place(token)) return false;
    for (const int64_t expert : trail_) visited_[expert] = false;
    return true;
  }

  bool all_full() const {
    return std::ranges::all_of(room_, [](int64_t left) { return left == 0; });
  }

 private:
  bool place(size_t token) {
    for (const int64_t expert : options_[token]) {
      if (room_[expert] == 0) continue;
      --room_[expert];
      members_[expert].push_back(token);
      return true;
    }
    for (const int64_t expert : options_[token]) {
      if (visited_[expert]) continue;
      visited_[expert] = true;
      trail_.push_back(expert);
      for (size_t& member : members_[expert]) {
        if (!place(member)) continue;
        member = token;
        return true;
      }
    }
    return false;
  }

  const std::vector<std::vector<int64_t>>& options_;
  std::vector<int64_t> room_;
  std::vector<std::vector<size_t>> members_;
  std::vector<bool> visited_;
  std::vector<int64_t> trail_;
};

class GhostSearch {
 public:
  explicit GhostSearch(const Queues& queues) : queues_(queues), tokens_(queues.open_tokens()) {
    for (int64_t expert = 0; expert < queues.experts(); ++expert) {
      cuts_.push_back(
          {queues.room(expert) == 0 ? queues.earliest_cut(expert) : kInfinity, -kInfinity});
    }
    // Earlier routes take ghost places first, so that those left over are where a cut belongs.
    std::ranges::stable_sort(tokens_, {}, [](const TokenRoutes* token) {
      return token->turn(token->contenders[token->fill_freely()[1]], 1).earliest;
    });
  }

  const TokenRoutes* run() {
    const TokenRoutes* suspect = nullptr;
    for (;;) {
      const Attempt certain = attempt(false);
      if (certain.succeeded()) return nullptr;
      const Attempt hopeful = attempt(true);
      const std::optional<Question> question =
          hopeful.succeeded() ? choose_question(certain) : std::nullopt;
      if (question) {
        decisions_.push_back({*question, cuts_[question->expert], true});
        cuts_[question->expert].at = question->turn;
        continue;
      }
      if (suspect == nullptr) {
        const Attempt& telling = hopeful.left_over.empty() ? certain : hopeful;
        suspect = telling.left_over.empty() ? tokens_.front() : telling.left_over.front();
        work_ = 0;
      }
      if (!backtrack()) return suspect;
      if (work_ > kMostBacktrackingWork) {
        throw MachineError(
            "too many tied routes are hidden behind the draw to decide the capacity rule");
      }
    }
  }

 private:
  struct Cut {
    double at;      // the expert is full by this turn; infinite if that is not settled
    double not_by;  // and this branch has ruled out that it is full by this one
  };
  struct Question {
    int64_t expert;
    double turn;
  };
  struct Decision {
    Question question;
    Cut before;
    bool answer;
  };
  struct Attempt {
    std::vector<const TokenRoutes*> left_over;
    bool cut_experts_filled = true;

    bool succeeded() const { return left_over.empty() && cut_experts_filled; }
  };

  bool drops(const TokenRoutes& token, const Contender& contender, size_t slot, bool hopeful) {
    ++work_;
    const Cut& cut = cuts_[contender.expert];
    const double turn = token.turn(contender, slot).latest;
    return turn >= cut.at ||
           (hopeful && turn > cut.not_by && queues_.may_drop(token, contender, slot));
  }

  // Whether the token can have `fixed` in `fixed_slot`, with its other hidden slot dropped.
  bool fits_with(const TokenRoutes& token, const Contender& fixed, size_t fixed_slot,
                 bool hopeful) {
    return token.can_fill([&](const Contender& contender, size_t slot) {
      if (slot == fixed_slot) return &contender == &fixed;
      return &contender != &fixed && (drops(token, contender, slot, hopeful) ||
                                      (hopeful && queues_.may_be_ghost(contender, slot)));
    });
  }

  std::vector<int64_t> ghost_options(const TokenRoutes& token, bool hopeful) {
    std::vector<int64_t> experts;
    if (token.slots[1] != TokenRoutes::kHidden) return experts;
    for (const Contender& contender : token.contenders) {
      if (!contender.shown && queues_.may_be_ghost(contender, 1) &&
          token.turn(contender, 1).earliest <= cuts_[contender.expert].at &&
          fits_with(token, contender, 1, hopeful)) {
        experts.push_back(contender.expert);
      }
    }
    return experts;
  }

  // Some tokens must be ghosts, and the experts with a cut must be filled. By the theorem of
  // Mendelsohn and Dulmage, one matching does both if one can be found for each.
  Attempt attempt(bool hopeful) {
    std::vector<std::vector<int64_t>> options;
    options.reserve(tokens_.size());
    for (const TokenRoutes* token : tokens_) options.push_back(ghost_options(*token, hopeful));
    std::vector<int64_t> room;
    std::vector<int64_t> to_fill;
    for (int64_t expert = 0; expert < queues_.experts(); ++expert) {
      room.push_back(queues_.room(expert));
      to_fill.push_back(cuts_[expert].at < kInfinity ? room.back() : 0);
    }
    Matching of_tokens(options, std::move(room));
    Matching of_experts(options, std::move(to_fill));
    Attempt result;
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const TokenRoutes& token = *tokens_[i];
      const bool all_dropped = token.can_fill(
          [&](const Contender& c, size_t slot) { return drops(token, c, slot, hopeful); });
      if (!all_dropped && !of_tokens.add(i)) result.left_over.push_back(&token);
      of_experts.add(i);
    }
    result.cut_experts_filled = of_experts.all_full();
    return result;
  }

  // The earliest open question that could help one of these tokens.
  std::optional<Question> earliest_question(const std::vector<const TokenRoutes*>& tokens) {
    std::optional<Question> best;
    for (const TokenRoutes* token : tokens) {
      for (size_t slot = 0; slot < 2; ++slot) {
        if (token->slots[slot] != TokenRoutes::kHidden) continue;
        for (const Contender& contender : token->contenders) {
          const double turn = token->turn(contender, slot).latest;
          if (!contender.shown && (!best || turn < best->turn) &&
              !drops(*token, contender, slot, false) && drops(*token, contender, slot, true) &&
              fits_with(*token, contender, slot, true)) {
            best = {contender.expert, turn};
          }
        }
      }
    }
    return best;
  }

  std::optional<Question> choose_question(const Attempt& certain) {
    const std::optional<Question> pressing = earliest_question(certain.left_over);
    return pressing ? pressing : earliest_question(tokens_);
  }

  // Turns the latest "yes" into a "no".
  bool backtrack() {
    for (; !decisions_.empty(); decisions_.pop_back()) {
      Decision& decision = decisions_.back();
      Cut& cut = cuts_[decision.question.expert] = decision.before;
      if (!decision.answer) continue;
      decision.answer = false;
      cut.not_by = decision.question.turn;
      return true;
    }
    return false;
  }

  const Queues& queues_;
  std::vector<const TokenRoutes*> tokens_;
  std::vector<Cut> cuts_;
  std::vector<Decision> decisions_;
  int64_t work_ = 0;
};

}  // namespace

const TokenRoutes* find_unexplained_token(const Queues& queues) {
  return GhostSearch(queues).run();
}

}  // namespace moe::gates
