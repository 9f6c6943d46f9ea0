// One input or output of an operation: floats("weights", {T, K}).optional().finite()
#pragma once

#include "harness/spec/size.hpp"

namespace moe {

// Something that depends on the case, and the manual's words for it.
template <class Result>
struct Described {
  std::string words = {};
  std::function<Result(const Sizes&)> of = nullptr;
};

struct ValueRange {
  double least;
  double most;
  std::string words;  // they complete "it must be ..."
};

// Each method before the members gives a changed copy.
struct TensorSpec {
  TensorSpec optional() const { return changed(*this, &TensorSpec::required, false); }
  TensorSpec required_if(const Described<bool>& condition) const {
    return changed(*this, &TensorSpec::required_only_if, condition);
  }
  // The other tensor may stand in its place. Of two such inputs, a case has exactly one.
  TensorSpec or_else(const char* other) const {
    return changed(*this, &TensorSpec::substitute, other);
  }
  // It exists only in cases that have this input.
  TensorSpec only_with(const char* input) const {
    return changed(*this, &TensorSpec::companion, input);
  }
  // A vector may also come as a matrix of one row.
  TensorSpec or_one_row() const { return changed(*this, &TensorSpec::may_be_one_row, true); }

  // The dtype of a generated input, or the one that an output is offered. Without these, an input
  // has that of the axis `dtype` or `index_dtype`, and an output f32, i32 or bool.
  TensorSpec as(DType fixed) const { return changed(*this, &TensorSpec::fixed_dtype, fixed); }
  TensorSpec dtype_from(const Setting<DType>& axis) const {
    return changed(*this, &TensorSpec::dtype_axis, axis.name);
  }
  TensorSpec dtype_of(const char* input) const {
    return changed(*this, &TensorSpec::dtype_input, input);
  }

  // What an input may hold in its valid region.
  TensorSpec within(const ValueRange& values) const {
    return changed(*this, &TensorSpec::range, values);
  }
  TensorSpec finite() const;
  // Indices into the first of these sizes that the case has, or -1. Shrinking renumbers them.
  TensorSpec into(const std::vector<Size>& sizes) const {
    return changed(*this, &TensorSpec::indexed, sizes);
  }
  TensorSpec equal_on_all_ranks() const { return changed(*this, &TensorSpec::is_replicated, true); }

  // The valid region: a flag for each row, or no flags if all count. Other rows may hold
  // anything, and need be neither read nor written.
  TensorSpec valid(const Described<std::vector<bool>>& rows) const {
    return changed(*this, &TensorSpec::valid_rows, rows);
  }
  TensorSpec valid_where(const std::string& mask) const;
  TensorSpec valid_where_named_by(const std::string& indices) const;

  std::string name;
  DTypeClass accepts;
  std::vector<Size> shape;
  bool required = true;
  Described<bool> required_only_if = {};
  std::string substitute = {};
  std::string companion = {};
  bool may_be_one_row = false;
  std::optional<DType> fixed_dtype = {};
  std::string dtype_axis = {};
  std::string dtype_input = {};
  std::optional<ValueRange> range = {};
  std::vector<Size> indexed = {};
  bool is_replicated = false;
  Described<std::vector<bool>> valid_rows = {};

  std::string symbols() const;  // such as "[T, k]"
  bool exists_in(const Tensors& inputs) const {
    return companion.empty() || inputs.contains(companion);
  }
  bool is_required_in(const Sizes& sizes) const;
  std::optional<size_t> dimension_of(const Size& size, const Tensor& tensor) const;
  // nullptr unless it holds indices.
  const Size* indexed_size(const Sizes& sizes) const;
};

TensorSpec floats(const char* name, const std::vector<Size>& shape);
TensorSpec integers(const char* name, const std::vector<Size>& shape);
TensorSpec flags(const char* name, const std::vector<Size>& shape);
// Data of any dtype, which is only moved. As an output it must keep the dtype of its input.
TensorSpec payload(const char* name, const std::vector<Size>& shape);

}  // namespace moe
