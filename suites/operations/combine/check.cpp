#include "suites/common/eigen_views.hpp"
#include "suites/common/judging.hpp"
#include "suites/operations/exchange/spec.hpp"

namespace moe::scatter {
namespace {

struct Terms {
  reference::Row weights;
  reference::Matrix rows;
};

// All routes may name one row, so k times H can be far more than the file holds.
constexpr int64_t kMostTermElements = int64_t{1} << 20;

Terms kept_terms(const Tensors& inputs, int64_t token, int64_t first_column) {
  const Tensor& map = inputs.at("row_of_route");
  const int64_t k = map.extent(1);
  const int64_t hidden = inputs.at("rows").extent(1);
  const int64_t columns =
      std::min(hidden - first_column, kMostTermElements / std::max<int64_t>(k, 1) + 1);
  Terms terms{reference::Row(k), reference::Matrix(k, columns)};
  Eigen::Index kept = 0;
  for (int64_t route = token * k; route < (token + 1) * k; ++route) {
    if (map.integer(route) < 0) continue;
    terms.weights[kept] = inputs.at("weights").real(route);
    inputs.at("rows").read(map.integer(route) * hidden + first_column,
                           {&terms.rows(kept++, 0), static_cast<size_t>(columns)});
  }
  terms.weights.conservativeResize(kept);
  terms.rows.conservativeResize(kept, Eigen::NoChange);
  return terms;
}

void judge_token(const reference::Arithmetic& arithmetic, const Terms& terms, int64_t token,
                 int64_t first_column, const Place& place, FloatOutput& y) {
  const reference::WeightedSum sum = arithmetic.weighted_sum(terms.weights, terms.rows);
  reference::Row got(terms.rows.cols());
  y.tensor().read(token * y.tensor().extent(1) + first_column,
                  {got.data(), static_cast<size_t>(got.size())});
  for (int64_t column = 0; column < got.size(); ++column) {
    const reference::Bounded wanted = sum.bounded[column];
    const auto at = [&] { return place.at("column", first_column + column); };
    if (terms.weights.size() == 0) {
      if (got[column] != 0) y.fail(got[column], 0, 0, at());
    } else if (!std::isfinite(wanted.value)) {
      // A term that is not finite must show, unless a weight of 0 lets it be skipped.
      if (std::isfinite(got[column]) && (terms.weights != 0).all()) {
        y.fail(got[column], wanted.value, 0, at());
      }
    } else if (std::isfinite(got[column]) || !sum.may_overflow[column]) {
      if (!y.admits(got[column], wanted)) y.fail(got[column], wanted, at());
    }
  }
}

}  // namespace

void judge_combine(const CaseData& data, Verdict& verdict) {
  const reference::Arithmetic arithmetic(reference::Format::named(data.attributes.text("compute")));
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensors& inputs = data.ranks[rank].inputs;
    const Tensor& output = data.ranks[rank].outputs.at("y");
    const auto judge_part = [&](int64_t first, int64_t end, Verdict& part) {
      FloatOutput y(output, "y",
                    "y must be the sum of weight times row over the token's kept routes", part);
      for (int64_t token = first; token < end; ++token) {
        for (int64_t column = 0; column < output.extent(1);) {
          const Terms terms = kept_terms(inputs, token, column);
          judge_token(arithmetic, terms, token, column,
                      Place::on_rank(data, rank).at("token", token), y);
          column += terms.rows.cols();
        }
      }
    };
    judge_in_chunks(output.size() > 0 ? output.extent(0) : 0,
                    output.extent(1) * inputs.at("weights").extent(1), verdict, judge_part);
  }
}

}  // namespace moe::scatter
