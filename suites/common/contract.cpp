#include "suites/common/contract.hpp"

#include <array>

#include "harness/core/errors.hpp"

namespace moe {

Field compute_field() { return Field::choice("compute", {"f32", "tf32", "f16", "bf16"}); }

Field k_field() { return Field::integer("k", 1, kMaxExperts).mandatory(); }

void require_shape(const std::string& label, const Tensor& tensor, std::string_view meaning,
                   const std::vector<Shape>& allowed) {
  if (std::ranges::count(allowed, tensor.shape()) > 0) return;
  bad_input("tensor '{}' has the shape {}; it must be {}, here {}", label,
            to_string(tensor.shape()), meaning, to_string(allowed.front()));
}

void require_dimensions(const std::string& label, const Tensor& tensor, std::string_view meaning,
                        size_t dimensions) {
  if (tensor.shape().size() == dimensions) return;
  bad_input("tensor '{}' has the shape {}; it must be {}", label, to_string(tensor.shape()),
            meaning);
}

void check_experts_and_k(int64_t experts, int64_t k) {
  if (experts > kMaxExperts) bad_input("{} experts are past the limit of {}", experts, kMaxExperts);
  if (k > experts) bad_input("k = {} is more than the {} experts", k, experts);
}

void require_range(const std::string& label, const Tensor& tensor, int64_t first, int64_t count,
                   double least, double most, std::string_view wanted) {
  std::array<double, 1024> chunk;
  for (int64_t done = 0; done < count; done += std::ssize(chunk)) {
    const std::span values(chunk.data(), std::min<size_t>(chunk.size(), count - done));
    tensor.read(first + done, values);
    const auto bad =
        std::ranges::find_if(values, [=](double x) { return !(x >= least && x <= most); });
    if (bad == values.end()) continue;
    Shape index(tensor.shape().size());
    int64_t rest = first + done + (bad - values.begin());
    for (size_t d = index.size(); d-- > 0; rest /= tensor.extent(d)) {
      index[d] = rest % tensor.extent(d);
    }
    bad_input("{}{} is {}; it must be {}", label, to_string(index), *bad, wanted);
  }
}

void require_finite(const std::string& label, const Tensor& tensor, int64_t first, int64_t count) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  require_range(label, tensor, first, count, -kLargest, kLargest, "finite in f32");
}

Traffic whole_tensors(const Tensors& inputs, const std::vector<OutputSpec>& outputs) {
  size_t bytes = 0;
  for (const auto& entry : inputs) bytes += entry.second.bytes().size();
  for (const OutputSpec& spec : outputs) {
    Shape shape = spec.shape;
    if (spec.used_rows) shape[0] = *spec.used_rows;
    if (spec.required) bytes += element_count(shape) * size_of(spec.dtype);
  }
  return {static_cast<double>(bytes)};
}

Settings attributes_among(const Settings& axes, const std::vector<Field>& attributes) {
  Settings found;
  for (const Field& attribute : attributes) {
    if (const Value* value = axes.find(attribute.name)) found.set(attribute.name, *value);
  }
  return found;
}

std::vector<Field> concatenate(std::vector<Field> first, const std::vector<Field>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace moe
