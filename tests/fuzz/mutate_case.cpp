#include "tests/fuzz/mutate_case.hpp"

#include <cstring>
#include <limits>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "suites/catalog.hpp"
#include "tests/fuzz/mutate_json.hpp"
#include "tests/fuzz/scratch.hpp"

namespace moe::fuzz {
namespace {

constexpr int64_t kMostMutantElements = 4096;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// clang-format off
constexpr double kEdgeReals[] = {
    0, -0.0, 1, -1, 0.5, 88.8, -104, 65504, 1e-45, 1e-38, 1e19, 3.4e38, -3.4e38, 5e-324, 1.7e308,
    kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
constexpr int64_t kEdgeIntegers[] = {
    0, 1, 2, 3, 4, 8, -1, -2, -100, 1 << 20, INT32_MAX, INT32_MIN, kMaxElements, INT64_MAX, INT64_MIN};
// clang-format on
// The large ones fit only beside a 0.
constexpr int64_t kEdgeExtents[] = {
    0, 0, 1, 1, 2, 3, 4, 33, 512, 4096, 1 << 20, INT32_MAX, int64_t{1} << 36};

SafetensorsFile unpack(const std::string& bytes) {
  write_file(scratch_path("mutant"), bytes);
  return read_safetensors(scratch_path("mutant"));
}

// Repeats or cuts the old bytes.
Tensor refilled(const Tensor& old, DType dtype, const Shape& shape) {
  if (element_count(shape) > std::max(kMostMutantElements, old.size())) bad_input("too large");
  Tensor tensor(dtype, shape);
  const std::span<std::byte> to = tensor.bytes();
  const std::span<const std::byte> from = old.bytes();
  for (size_t at = 0; at < to.size() && !from.empty(); at += from.size()) {
    std::memcpy(&to[at], from.data(), std::min(from.size(), to.size() - at));
  }
  return tensor;
}

void change_values(Tensor& tensor, Dice& dice) {
  if (tensor.size() == 0) return;
  const auto first = static_cast<int64_t>(dice.one_in(4) ? 0 : dice.below(tensor.size()));
  const int64_t end = first == 0 && !dice.one_in(3) ? tensor.size() : first + 1;
  const double real = dice.pick(kEdgeReals);
  const int64_t edge = dice.pick(kEdgeIntegers);
  const bool counts_up = dice.one_in(3);
  const size_t width = size_of(tensor.dtype());
  for (int64_t i = first; i < end; ++i) {
    if (belongs(tensor.dtype(), DTypeClass::kFloat)) {
      tensor.set(i, real);
    } else {
      const int64_t integer = counts_up ? i : edge;
      std::memcpy(&tensor.bytes()[i * width], &integer, width);
    }
  }
}

void change_dtype(Tensor& tensor, Dice& dice) {
  const auto dtype = static_cast<DType>(dice.below(static_cast<size_t>(DType::kC64) + 1));
  Tensor changed = refilled(tensor, dtype, tensor.shape());
  const bool floats = belongs(dtype, DTypeClass::kFloat);
  const bool integers = belongs(dtype, DTypeClass::kInteger);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (floats && belongs(tensor.dtype(), DTypeClass::kFloat)) changed.set(i, tensor.real(i));
    if (integers && belongs(tensor.dtype(), DTypeClass::kInteger)) {
      const int64_t value = tensor.integer(i);
      std::memcpy(&changed.bytes()[i * size_of(dtype)], &value, size_of(dtype));
    }
  }
  tensor = changed;
}

void change_shape(Tensor& tensor, Dice& dice) {
  Shape shape = tensor.shape();
  const auto place = shape.begin() + static_cast<int64_t>(dice.below(shape.size() + 1));
  if (place == shape.end() || dice.one_in(4)) {
    shape.insert(place, 1);
  } else if (dice.one_in(3)) {
    shape.erase(place);
  } else {
    *place = dice.pick(kEdgeExtents);
  }
  tensor = refilled(tensor, tensor.dtype(), shape);
}

// Equal extents are likely one size of the contract, such as the tokens, so they change together.
void change_extent(Tensors& tensors, Dice& dice) {
  const Shape model = dice.pick(tensors).second.shape();
  if (model.empty()) return;
  const int64_t from = dice.pick(model);
  const int64_t to = dice.pick(kEdgeExtents);
  for (auto& entry : tensors) {
    Shape shape = entry.second.shape();
    std::replace(shape.begin(), shape.end(), from, to);
    entry.second = refilled(entry.second, entry.second.dtype(), shape);
  }
}

// Gives a tensor to all ranks, to one, or another name that the operation knows.
std::string another_name(const std::string& name, const Operation& operation, Dice& dice) {
  if (dice.one_in(2)) return "in." + dice.pick(operation.inputs).name;
  if (name.starts_with("rank")) return name.substr(name.find('.') + 1);
  return fmt::format("rank{}.{}", dice.below(2), name);
}

void change_metadata(SafetensorsFile& file, const Operation& operation, Dice& dice) {
  std::string& attributes = file.metadata["attrs"];
  if (dice.one_in(8)) {
    const std::string layouts = fmt::format(R"({{"{}":{{"strides":[4096,1],"offset":1}}}})",
                                            dice.pick(operation.inputs).name);
    file.metadata["layouts"] = mutate_json(layouts, layouts, dice);
  } else if (dice.one_in(8)) {
    const Suite& suite = dice.pick(catalog().suites);
    file.metadata["case"] = suite.name + "/mine/";
    if (dice.one_in(2)) file.metadata["op"] = dice.pick(suite.operations)->name;
  } else if (dice.one_in(4)) {
    attributes = mutate_json(attributes, attributes, dice);
  } else {
    attributes = set_a_field(attributes, attributes, operation.attributes, dice);
  }
}

void change_contents(SafetensorsFile& file, const std::string& donor, Dice& dice) {
  const Operation& operation = catalog().operation(file.metadata["op"]);
  if (file.tensors.empty() || dice.one_in(4)) return change_metadata(file, operation, dice);
  const std::string name = dice.pick(file.tensors).first;
  Tensor& tensor = file.tensors.at(name);
  switch (dice.below(12)) {
    case 0:
      return change_dtype(tensor, dice);
    case 1:
      return change_shape(tensor, dice);
    case 2:
      file.tensors.emplace(another_name(name, operation, dice), tensor);
      if (dice.one_in(2)) file.tensors.erase(name);
      return;
    case 3:
      file.tensors.erase(name);
      if (dice.one_in(4)) file.tensors.merge(unpack(donor).tensors);
      return;
    case 4:
    case 5:
    case 6:
      return change_extent(file.tensors, dice);
    default:
      return change_values(tensor, dice);
  }
}

std::string with_other_header(const std::string& bytes, Dice& dice) {
  uint64_t length = 0;
  if (bytes.size() < sizeof(length)) return damage_bytes(bytes, dice);
  std::memcpy(&length, bytes.data(), sizeof(length));
  const std::string old = bytes.substr(sizeof(length), length);
  const std::string header = mutate_json(old, old, dice);
  std::string changed = bytes;
  changed.replace(sizeof(length), old.size(), header);
  length = header.size();
  std::memcpy(changed.data(), &length, sizeof(length));
  return changed;
}

}  // namespace

std::string pack_case(const SafetensorsFile& file) {
  write_safetensors(scratch_path("mutant"), file);
  return contents_of(scratch_path("mutant"));
}

std::string mutate_case(const std::string& bytes, const std::string& donor, Dice& dice) {
  if (dice.one_in(16)) return with_other_header(bytes, dice);
  try {
    SafetensorsFile file = unpack(bytes);
    change_contents(file, donor, dice);
    return pack_case(file);
  } catch (const InputError&) {
    return damage_bytes(bytes, dice);
  }
}

}  // namespace moe::fuzz
