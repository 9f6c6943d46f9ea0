#include "harness/cases/operation.hpp"

#include <algorithm>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

bool is_float_for_flags(DTypeClass wanted, const Tensor& tensor) {
  return wanted == DTypeClass::kFlag && belongs(tensor.dtype(), DTypeClass::kFloat);
}

// `prefix` is "in." or "out.".
template <class Spec>
void check_names_and_dtypes(const std::vector<Spec>& specs, const Tensors& tensors,
                            const std::string& prefix) {
  std::vector<std::string> known;
  known.reserve(specs.size());
  for (const Spec& spec : specs) known.push_back(prefix + spec.name);
  for (const auto& entry : tensors) {
    const std::string name = prefix + entry.first;
    if (std::ranges::count(known, name) == 0) unknown_name("tensor", name, known);
  }
  for (const Spec& spec : specs) {
    const Tensor* tensor = find(tensors, spec.name);
    if (tensor == nullptr && spec.required) {
      bad_input("tensor '{}{}' is missing", prefix, spec.name);
    }
    if (tensor != nullptr && prefix.ends_with("in.") && is_float_for_flags(spec.accepts, *tensor)) {
      bad_input("tensor '{}{}' holds floats other than 0 and 1; give 1 for true and 0 for false",
                prefix, spec.name);
    }
    if (tensor != nullptr && !spec.admits(tensor->dtype())) {
      bad_input("tensor '{}{}' has the dtype {}; it must be {}", prefix, spec.name,
                info(tensor->dtype()).name, spec.wanted_dtype());
    }
  }
}

// Frameworks keep masks and overflow flags in floats. Any value but 0 and 1 could mean the
// opposite, as in a mask that is added to logits, so such a tensor is left as it is.
template <class Spec>
void convert_float_flags(const std::vector<Spec>& specs, Tensors& tensors) {
  for (const Spec& spec : specs) {
    const Tensor* tensor = find(tensors, spec.name);
    if (tensor == nullptr || !is_float_for_flags(spec.accepts, *tensor)) continue;
    std::vector<double> values(tensor->size());
    tensor->read(0, values);
    if (!std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; }))
      continue;
    tensors.at(spec.name) = Tensor::of(DType::kBool, tensor->shape(), values);
  }
}

void check_layouts(const CaseData& data) {
  for (const auto& entry : data.layouts) {
    with_context(fmt::format("layout of '{}'", entry.first), [&] {
      bool used = false;
      for (const RankData& rank : data.ranks) {
        const Tensor* tensor = find(rank.inputs, entry.first);
        if (tensor != nullptr) entry.second.check(tensor->shape());
        used = used || tensor != nullptr;
      }
      if (!used) bad_input("the case has no such input");
    });
  }
}

}  // namespace

const Suite& Catalog::suite(std::string_view name) const {
  std::vector<std::string> known;
  for (const Suite& suite : suites) {
    if (suite.name == name) return suite;
    known.push_back(suite.name);
  }
  unknown_name("suite", name, known);
}

const Operation& Catalog::operation(std::string_view name) const {
  std::vector<std::string> known;
  for (const Suite& suite : suites) {
    for (const Operation* operation : suite.operations) {
      if (operation->name == name) return *operation;
      if (std::ranges::count(known, operation->name) == 0) known.push_back(operation->name);
    }
  }
  unknown_name("operation", name, known);
}

const Suite& Catalog::suite_of(std::string_view operation_name, std::string_view case_name) const {
  const std::string& name = operation(operation_name).name;
  const Suite* found = nullptr;
  for (const Suite& suite : suites) {
    if (std::ranges::count(suite.operations, name, &Operation::name) == 0) continue;
    if (found == nullptr || case_name.starts_with(suite.name + "/")) found = &suite;
  }
  if (found == nullptr) throw std::logic_error("an operation belongs to no suite");
  return *found;
}

const Field& ranks_field() {
  static const Field field = Field::integer("ranks", 1, kMaxRanks).by_default(1);
  return field;
}

void validate_inputs(const Operation& operation, CaseData& data) {
  data.attributes = resolve(operation.attributes, data.attributes, "attribute");
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    if (data.ranks.size() > 1 && data.ranks[rank].inputs.empty()) {
      bad_input("rank {} of {} is missing: it has no inputs", rank, data.ranks.size());
    }
    convert_float_flags(operation.inputs, data.ranks[rank].inputs);
    check_names_and_dtypes(operation.inputs, data.ranks[rank].inputs, data.label(rank, "in."));
  }
  check_layouts(data);
  operation.check_inputs(data);
  // Only sound inputs say which outputs a file may hold.
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    Tensors& stored = data.ranks[rank].outputs;
    if (!stored.empty()) convert_float_flags(operation.outputs(data, rank), stored);
  }
}

void validate_outputs(std::vector<OutputSpec> specs, const Tensors& outputs,
                      const std::string& prefix) {
  for (OutputSpec& spec : specs) spec.required &= find(outputs, spec.substitute) == nullptr;
  check_names_and_dtypes(specs, outputs, prefix);
  for (const OutputSpec& spec : specs) {
    const Tensor* tensor = find(outputs, spec.name);
    if (tensor == nullptr) continue;
    Shape wanted = spec.shape;
    if (spec.used_rows) {
      wanted[0] = tensor->shape().size() == wanted.size() ? tensor->extent(0) : *spec.used_rows;
    }
    const bool is_scalar_in_a_list = wanted.empty() && tensor->shape() == Shape{1};
    if (tensor->shape() != wanted && !is_scalar_in_a_list) {
      bad_input("tensor '{}{}' has the shape {}; it must be {}", prefix, spec.name,
                to_string(tensor->shape()), to_string(wanted));
    }
  }
}

void validate_outputs(const Operation& operation, const CaseData& data) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    validate_outputs(operation.outputs(data, rank), data.ranks[rank].outputs,
                     data.label(rank, "out."));
  }
}

}  // namespace moe
