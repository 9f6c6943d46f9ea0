#include <fmt/core.h>

#include "suites/operations/exchange/spec.hpp"

namespace moe::exchange {
namespace {

using reference::ExchangeLayout;
using reference::Segment;

// Judges the output on side `to` against the input on side `from`.
class RowsCheck {
 public:
  RowsCheck(const CaseData& data, Side from, Side to)
      : data_(data),
        from_(from),
        to_(to),
        counts_(counts_of(data)),
        layout_(data.attributes[kLayout]),
        segments_(reference::segments(counts_, layout_)) {}

  void run(Verdict& verdict) const {
    bool sized = true;
    for (size_t rank = 0; rank < data_.ranks.size(); ++rank) {
      const auto r = static_cast<int64_t>(rank);
      const int64_t rows =
          to_ == Side::kX ? counts_.row(r).sum() : reference::global_count(counts_, r).sum();
      sized &= check_row_count(output(r), rows_name(to_), rows, false,
                               Location::on_rank(data_, rank), verdict);
    }
    if (!sized || output(0).extent(1) == 0) return;
    for_each_wrong_row(segments_, [&](const Segment& segment, int64_t i) {
      verdict.fail(rows_name(to_), [&](Failure& failure) { explain(segment, i, failure); });
    });
  }

 private:
  const Tensor& input(int64_t rank) const { return data_.ranks[rank].inputs.at(rows_name(from_)); }
  const Tensor& output(int64_t rank) const { return data_.ranks[rank].outputs.at(rows_name(to_)); }

  template <class Visit>
  void for_each_wrong_row(const std::vector<Segment>& segments, Visit visit) const {
    for (const Segment& segment : segments) {
      const Tensor& got = output(rank_of(segment, to_));
      const Tensor& wanted = input(rank_of(segment, from_));
      for (int64_t i = 0; i < segment.rows; ++i) {
        if (row_bytes(got, first_of(segment, to_) + i) !=
            row_bytes(wanted, first_of(segment, from_) + i))
          visit(segment, i);
      }
    }
  }

  static std::string describe(const Segment& segment, int64_t i) {
    return fmt::format("row {} of rank {}'s expert {}", i, segment.source, segment.expert);
  }

  std::optional<std::string> origin_of(std::string_view bytes) const {
    for (const Segment& segment : segments_) {
      const Tensor& rows = input(rank_of(segment, from_));
      for (int64_t i = 0; i < segment.rows; ++i) {
        if (row_bytes(rows, first_of(segment, from_) + i) == bytes) return describe(segment, i);
      }
    }
    return std::nullopt;
  }

  void explain(const Segment& segment, int64_t i, Failure& failure) const {
    const int64_t rank = rank_of(segment, to_);
    const int64_t row = first_of(segment, to_) + i;
    const std::string_view got = row_bytes(output(rank), row);
    const std::string_view wanted =
        row_bytes(input(rank_of(segment, from_)), first_of(segment, from_) + i);
    failure.where = {{"rank", rank}, {"row", row}};
    failure.wanted = describe(segment, i);
    failure.got = origin_of(got).value_or(describe_damage(got, wanted, output(rank).dtype()));
    failure.message = fmt::format("in {}, rank {} row {} should be {}; it is {}", rows_name(to_),
                                  rank, row, failure.wanted, failure.got);

    const ExchangeLayout other = layout_ == ExchangeLayout::kExpertMajor
                                     ? ExchangeLayout::kRankMajor
                                     : ExchangeLayout::kExpertMajor;
    bool matches_other = true;
    for_each_wrong_row(reference::segments(counts_, other),
                       [&](const Segment&, int64_t) { matches_other = false; });
    if (matches_other) {
      failure.message +=
          fmt::format(". The whole output matches the other layout, '{}'", kLayout.spelling(other));
    }
  }

  const CaseData& data_;
  Side from_;
  Side to_;
  reference::Counts counts_;
  ExchangeLayout layout_;
  std::vector<Segment> segments_;
};

}  // namespace

reference::Counts counts_of(const CaseData& data) {
  reference::Counts counts(data.ranks.size(), data.ranks.front().inputs.at("local_count").size());
  for (int64_t rank = 0; rank < counts.rows(); ++rank) {
    counts.row(rank) = read_indices(data.ranks[rank].inputs.at("local_count"));
  }
  return counts;
}

void judge_scatter(const CaseData& data, Verdict& verdict) {
  const reference::Counts counts = counts_of(data);
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    check_indices(
        &data.ranks[rank].outputs.at("global_count"), "global_count",
        reference::global_count(counts, static_cast<int64_t>(rank)),
        "global_count[s * n + j] must be the rows that rank s has for this rank's expert j",
        Location::on_rank(data, rank), "index", verdict);
  }
  RowsCheck(data, Side::kX, Side::kY).run(verdict);
}

void judge_gather(const CaseData& data, Verdict& verdict) {
  RowsCheck(data, Side::kY, Side::kX).run(verdict);
}

void judge_round_trip(const CaseData& data, Verdict& verdict) {
  judge_scatter(data, verdict);
  RowsCheck(data, Side::kX, Side::kX).run(verdict);
}

}  // namespace moe::exchange
