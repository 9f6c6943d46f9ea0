// A host plug-in for the tests. MOE_TEST_VARIANT names the implementation that it plays: a legal
// one, or one with a fault that has shipped. It shares no code with the kernels or the references.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "moe_conform/plugin.h"

namespace variants {

const std::string& variant_name();
// `slower_OPERATION` plays `plain`.
bool plays(std::string_view variant);
// Whether this variant gives the optional output. Most give none, so that no such output is what
// catches a fault.
bool gives_optional(std::string_view output);

// A tensor of any dtype and strides, by row and column. A vector is one row.
class Table {
 public:
  explicit Table(const moe_tensor* tensor) : tensor_(tensor) {}

  explicit operator bool() const { return tensor_ != nullptr; }
  int64_t extent(int dimension) const { return tensor_->shape[dimension]; }

  double get(int64_t row, int64_t column) const;
  float single(int64_t row, int64_t column) const { return static_cast<float>(get(row, column)); }
  void set(int64_t row, int64_t column, double value) const;
  std::vector<char> row_bytes(int64_t first, int64_t count) const;  // packed

 private:
  char* address(int64_t row, int64_t column) const;

  const moe_tensor* tensor_;
};

// f32 arithmetic. The variant `low_precision` rounds each step to the attribute `compute`.
class Arithmetic {
 public:
  explicit Arithmetic(const moe_call& call);
  explicit Arithmetic(const char* format) : format_(format) {}

  float round(float value) const;
  float exp(float value) const;
  std::vector<float> softmax(const std::vector<float>& logits) const;
  float log_sum_exp(const std::vector<float>& logits) const;

 private:
  std::string_view format_;
};

// Indices by descending key. Ties go to the lower index if `keep_order`, else as the variant likes.
std::vector<int> rank_by(const std::vector<float>& keys, bool keep_order, std::mt19937& random);

// Of `run`, since `prepare`.
extern int earlier_calls;

int run_topk_select(const moe_call& call);
int run_capacity_gate(const moe_call& call);
int run_permute(const moe_call& call);
int run_combine(const moe_call& call);
int run_exchange(const moe_call& call);

int run_loss_scaler(const moe_call& call);
void prepare_train(moe_call& call);
int run_train(const moe_call& call);
bool sum_over_ranks(const moe_call& call, std::vector<int64_t>& values);

// Null unless MOE_TEST_GPUS gives a number of them.
const moe_runtime* pretend_gpu();

}  // namespace variants
