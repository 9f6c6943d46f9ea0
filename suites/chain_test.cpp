// A whole MoE layer through our kernels, on three ranks, against the dense formula.
#include <gtest/gtest.h>

#include <cstdlib>

#include "harness/spec/validate.hpp"
#include "harness/supervisor/worker_group.hpp"
#include "suites/catalog.hpp"
#include "suites/common/designs.hpp"
#include "suites/common/eigen_views.hpp"

namespace moe::chain {
namespace {

using reference::Matrix;

constexpr int64_t kWorld = 3;
constexpr int64_t kAllExperts = 6;
constexpr int64_t kLocalExperts = kAllExperts / kWorld;
constexpr int64_t kSlots = 2;
constexpr int64_t kHidden = 12;
constexpr std::array<int64_t, kWorld> kTokensOfRank{37, 0, 20};

Matrix whole(const Tensor& tensor) { return read_rows(tensor, 0, tensor.extent(0)); }

Tensor random_rows(int64_t rows, int64_t columns, uint64_t key) {
  return uniform_tensor(DType::kF32, {rows, columns}, RandomStream(key), -1, 2);
}

Matrix expert_map(int64_t expert) { return whole(random_rows(kHidden, kHidden, 100 + expert)); }

Tensor counts_from(const Tensor& offsets) {
  return generate(DType::kI64, {kAllExperts},
                  [&](int64_t, int64_t e) { return offsets.real(e + 1) - offsets.real(e); });
}

// y is expert-major, so each local expert's rows are contiguous.
Tensor apply_experts(int64_t rank, const Tensors& scattered) {
  Matrix rows = whole(scattered.at("y"));
  int64_t first = 0;
  for (int64_t j = 0; j < kLocalExperts; ++j) {
    int64_t count = 0;
    for (int64_t source = 0; source < kWorld; ++source) {
      count += scattered.at("global_count").integer(source * kLocalExperts + j);
    }
    rows.middleRows(first, count) =
        Matrix(rows.middleRows(first, count).lazyProduct(expert_map(rank * kLocalExperts + j)));
    first += count;
  }
  return Tensor::of(DType::kF32, scattered.at("y").shape(),
                    {rows.data(), rows.data() + rows.size()});
}

Matrix dense_layer(const Matrix& x, const Matrix& logits) {
  Matrix y = Matrix::Zero(x.rows(), kHidden);
  for (int64_t token = 0; token < x.rows(); ++token) {
    const reference::Row z = logits.row(token);
    for (int64_t expert = 0; expert < kAllExperts; ++expert) {
      if ((z > z[expert]).count() >= kSlots) continue;
      y.row(token) +=
          std::exp(z[expert]) / z.exp().sum() * x.row(token).lazyProduct(expert_map(expert));
    }
  }
  return y;
}

TEST(Chain, RouteDispatchAndCombineEqualTheDenseLayer) {
  setenv("MOE_CONFORM_LAUNCHER", MOE_PROGRAM, 1);
  GroupSettings settings;
  settings.worker.implementation = "cuda-sim";
  settings.timeout_seconds = 120;
  WorkerGroup workers(settings);
  const auto run = [&](const char* name, Settings attributes,
                       const std::function<Tensors(int64_t)>& inputs) {
    CaseData data;
    data.attributes = std::move(attributes);
    data.attributes.set("ranks", kWorld);
    for (int64_t rank = 0; rank < kWorld; ++rank) data.ranks.push_back({inputs(rank), {}});
    validate_inputs(catalog().operation(name), data);
    const GroupOutcome outcome = workers.run(catalog().operation(name), data);
    if (outcome.status != Status::kPass) {
      throw std::runtime_error(name + outcome.reason + outcome.log);
    }
    return outcome.outputs;
  };
  const auto x = [](int64_t r) { return random_rows(kTokensOfRank[r], kHidden, r); };
  const auto logits = [](int64_t r) { return random_rows(kTokensOfRank[r], kAllExperts, 10 + r); };

  const auto routed = run("topk_select", {{"k", kSlots}},
                          [&](int64_t r) { return Tensors{{"logits", logits(r)}}; });
  const auto permuted = run("permute", {{"experts", kAllExperts}}, [&](int64_t r) {
    return Tensors{{"ids", routed[r].at("ids")}, {"x", x(r)}};
  });
  const auto counts = [&](int64_t r) { return counts_from(permuted[r].at("offsets")); };
  const auto scattered = run("global_scatter", {}, [&](int64_t r) {
    return Tensors{{"x", permuted[r].at("rows")}, {"local_count", counts(r)}};
  });
  const auto gathered = run("global_gather", {}, [&](int64_t r) {
    return Tensors{{"y", apply_experts(r, scattered[r])},
                   {"local_count", counts(r)},
                   {"global_count", scattered[r].at("global_count")}};
  });
  const auto combined = run("combine", {}, [&](int64_t r) {
    return Tensors{{"rows", gathered[r].at("x")},
                   {"row_of_route", permuted[r].at("row_of_route")},
                   {"weights", routed[r].at("weights")}};
  });

  for (int64_t r = 0; r < kWorld; ++r) {
    const Matrix got = whole(combined[r].at("y"));
    ASSERT_EQ(got.rows(), kTokensOfRank[r]);
    EXPECT_TRUE(((got - dense_layer(whole(x(r)), whole(logits(r)))).array().abs() < 2e-6).all())
        << "rank " << r;
  }
}

}  // namespace
}  // namespace moe::chain
