#include "harness/supervisor/transfer_matcher.hpp"

#include <fmt/core.h>

#include <array>
#include <cstring>

namespace moe {
namespace {

using Kind = Transfer::Kind;

std::string amount(const Transfer& transfer) {
  return fmt::format("{} {}", transfer.count, info(transfer.dtype).name);
}

std::string action(const Transfer& transfer) {
  constexpr std::array kReductions{"sum", "product", "maximum", "minimum"};
  if (transfer.kind == Kind::kSend) {
    return fmt::format("send {} to rank {}", amount(transfer), transfer.peer);
  }
  if (transfer.kind == Kind::kReceive) {
    return fmt::format("receive {} from rank {}", amount(transfer), transfer.peer);
  }
  return fmt::format("all-reduce the {} of {}", kReductions[transfer.reduction], amount(transfer));
}

bool same_size(const Transfer& a, const Transfer& b) {
  return a.count == b.count && a.dtype == b.dtype;
}

template <class T>
T reduce(int reduction, T a, T b) {
  if (reduction == MOE_MAX) return std::max(a, b);
  if (reduction == MOE_MIN) return std::min(a, b);
  // Unsigned arithmetic wraps, as a GPU's does.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(reduction == MOE_SUM ? static_cast<Wide>(a) + static_cast<Wide>(b)
                                             : static_cast<Wide>(a) * static_cast<Wide>(b));
}

// Each step is rounded to the dtype.
void accumulate(int reduction, const Tensor& term, Tensor& total) {
  const size_t bytes = size_of(total.dtype());
  for (int64_t i = 0; i < total.size(); ++i) {
    if (belongs(total.dtype(), DTypeClass::kFloat)) {
      total.set(i, reduce(reduction, total.real(i), term.real(i)));
      continue;
    }
    std::byte* own = &total.bytes()[i * bytes];
    uint64_t a = 0;
    uint64_t b = 0;
    std::memcpy(&a, own, bytes);
    std::memcpy(&b, &term.bytes()[i * bytes], bytes);
    a = info(total.dtype()).code == MOE_UINT ? reduce(reduction, a, b)
                                             : reduce(reduction, total.integer(i), term.integer(i));
    std::memcpy(own, &a, bytes);
  }
}

}  // namespace

void TransferMatcher::post(size_t rank, TransferGroup group) {
  Rank& own = ranks_[rank];
  own.group = std::move(group);
  own.unmatched = own.group.size();
  own.queues.clear();
  for (size_t i = 0; i < own.group.size(); ++i) {
    own.queues[{own.group[i].kind, own.group[i].peer}].push_back(i);
  }
  for (size_t peer = 0; peer < ranks_.size(); ++peer) {
    match_messages(rank, peer);
    match_messages(peer, rank);
  }
  for (const Kind kind : {Kind::kSend, Kind::kReceive}) {
    if (const Transfer* alone = first(rank, kind, rank)) {
      fail(rank, rank,
           fmt::format("rank {} tries to {}, itself, without the other half in the same group",
                       rank, action(*alone)));
    }
  }
  match_all_reduces(rank);
  check_progress();
}

void TransferMatcher::leave(size_t rank) {
  ranks_[rank].has_left = true;
  check_progress();
}

Transfer* TransferMatcher::first(size_t rank, Kind kind, size_t peer) {
  Rank& own = ranks_[rank];
  const auto queue = own.queues.find({kind, peer});
  return queue == own.queues.end() ? nullptr : &own.group[queue->second.front()];
}

void TransferMatcher::mark_matched(size_t rank, Kind kind, size_t peer) {
  Rank& own = ranks_[rank];
  const auto queue = own.queues.find({kind, peer});
  queue->second.pop_front();
  if (queue->second.empty()) own.queues.erase(queue);
  if (--own.unmatched == 0) completed_.emplace_back(rank, std::move(own.group));
}

// There are no tags: messages between two ranks match in the order issued.
void TransferMatcher::match_messages(size_t sender, size_t receiver) {
  for (;;) {
    Transfer* send = first(sender, Kind::kSend, receiver);
    Transfer* receive = first(receiver, Kind::kReceive, sender);
    if (send == nullptr || receive == nullptr) return;
    if (!same_size(*send, *receive)) {
      return fail(sender, receiver,
                  fmt::format("rank {} sends {} to rank {}, which expects {}", sender,
                              amount(*send), receiver, amount(*receive)));
    }
    receive->payload = std::exchange(send->payload, std::nullopt);
    mark_matched(sender, Kind::kSend, receiver);
    mark_matched(receiver, Kind::kReceive, sender);
  }
}

void TransferMatcher::match_all_reduces(size_t poster) {
  while (const Transfer* own = first(poster, Kind::kAllReduce, 0)) {
    std::vector<Transfer*> parts;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      Transfer* part = first(rank, Kind::kAllReduce, 0);
      if (part == nullptr) continue;
      if (!same_size(*own, *part) || own->reduction != part->reduction) {
        return fail(poster, rank,
                    fmt::format("collectives differ or are in different orders: rank {} is to {}, "
                                "and rank {} to {}",
                                poster, action(*own), rank, action(*part)));
      }
      parts.push_back(part);
    }
    if (parts.size() < ranks_.size()) return;
    Tensor total = parts.front()->payload.value();
    for (size_t rank = 1; rank < parts.size(); ++rank) {
      accumulate(own->reduction, parts[rank]->payload.value(), total);
    }
    for (size_t rank = 0; rank < parts.size(); ++rank) {
      parts[rank]->payload = total;
      mark_matched(rank, Kind::kAllReduce, 0);
    }
  }
}

// What the rank waits for, in words. A transfer with `peer` is preferred, as it explains the most.
std::string TransferMatcher::activity(size_t rank, size_t peer) {
  const Rank& own = ranks_[rank];
  if (own.has_left) return "has finished";
  for (const Transfer* waiting : {first(rank, Kind::kSend, peer), first(rank, Kind::kReceive, peer),
                                  first(rank, Kind::kAllReduce, 0)}) {
    if (waiting != nullptr) return "waits to " + action(*waiting);
  }
  return "waits to " + action(own.group[own.queues.begin()->second.front()]);
}

std::vector<size_t> TransferMatcher::awaited_by(size_t rank) {
  std::vector<size_t> peers;
  for (const auto& entry : ranks_[rank].queues) {
    if (entry.first.first != Kind::kAllReduce) {
      peers.push_back(entry.first.second);
      continue;
    }
    for (size_t peer = 0; peer < ranks_.size(); ++peer) {
      if (first(peer, Kind::kAllReduce, 0) == nullptr) peers.push_back(peer);
    }
  }
  return peers;
}

// A rank can go on if it is running, or if every rank that it waits for can. The rest are stuck.
void TransferMatcher::check_progress() {
  std::vector<bool> can_go_on(ranks_.size());
  std::map<size_t, std::vector<size_t>> stuck;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (ranks_[rank].unmatched > 0) stuck[rank] = awaited_by(rank);
    can_go_on[rank] = ranks_[rank].unmatched == 0 && !ranks_[rank].has_left;
  }
  const auto is_free = [&](size_t peer) -> bool { return can_go_on[peer]; };
  const auto frees = [&](const auto& entry) -> bool {
    return can_go_on[entry.first] = std::ranges::all_of(entry.second, is_free);
  };
  while (std::erase_if(stuck, frees) > 0) {
  }
  if (stuck.empty()) return;
  const auto& [rank, peers] = *stuck.begin();
  const size_t peer = *std::ranges::find_if_not(peers, is_free);
  fail(rank, peer,
       fmt::format("{}: rank {} {}, but rank {} {}",
                   ranks_[peer].has_left ? "an unmatched call" : "a deadlock", rank,
                   activity(rank, peer), peer, activity(peer, rank)));
}

void TransferMatcher::fail(size_t rank, size_t peer, std::string message) {
  if (failure_) return;
  Failure& failure = failure_.emplace();
  failure.rule = kCommunicationRule;
  failure.message = std::move(message);
  failure.where = {{"rank", rank}, {"peer", peer}};
}

}  // namespace moe
