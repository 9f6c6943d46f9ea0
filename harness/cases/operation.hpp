// What the harness needs to know of an operation. The suites supply it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/cases/case_data.hpp"
#include "harness/cases/traffic.hpp"
#include "harness/cases/verdict.hpp"
#include "harness/core/random.hpp"

namespace moe {

struct InputSpec {
  std::string name;
  DTypeClass accepts = DTypeClass::kFloat;
  bool required = true;

  bool admits(DType given) const { return belongs(given, accepts); }
  std::string_view wanted_dtype() const { return describe(accepts); }
};

struct OutputSpec {
  std::string name;
  DTypeClass accepts = DTypeClass::kFloat;
  DType dtype = DType::kF32;  // unless the implementation asks for another
  Shape shape;
  bool required = true;
  bool keeps_dtype = false;  // for copies: `dtype` is the only one allowed
  // Set if the number of rows depends on the data. `shape` is then a worst case, which gives
  // nothing away; only these rows are fetched, and `judge` decides whether a file has enough.
  std::optional<int64_t> used_rows = std::nullopt;
  std::string substitute = {};  // another output, which makes this one optional

  bool admits(DType given) const { return keeps_dtype ? given == dtype : belongs(given, accepts); }
  std::string_view wanted_dtype() const {
    return keeps_dtype ? info(dtype).name : describe(accepts);
  }
};

// One way to make a case smaller. The result may break the contract, and is then not used.
struct Cut {
  std::string name;  // such as "tokens"; empty if another cut's size says the same
  std::function<int64_t(const CaseData&)> size;
  // `kept` ascends, and is not empty. May throw an input error.
  std::function<void(CaseData&, const std::vector<int64_t>& kept)> keep;
  // In place of `keep`, for a plain number.
  std::function<void(CaseData&, int64_t size)> lower = nullptr;
};

struct Operation {
  std::string name;
  std::vector<Field> attributes;
  std::vector<InputSpec> inputs;

  // A grid's axes, in the order of case names. Only ever append, with a default.
  std::vector<Field> axes;
  // Axes that change how the data is handled, but not the data.
  std::vector<std::string> how_axes;

  // Throws an input error if the axes break the contract. Allocates nothing large.
  void (*check_axes)(const Settings& axes) = nullptr;
  // The bytes of the case's inputs and outputs, near enough to budget memory.
  double (*footprint)(const Settings& axes) = nullptr;
  CaseData (*generate)(const Settings& axes, const RandomStream& random) = nullptr;

  // Throws an input error if the inputs break the contract. Their names and dtypes, and each
  // attribute's own range, are already checked.
  void (*check_inputs)(const CaseData& data) = nullptr;
  std::vector<OutputSpec> (*outputs)(const CaseData& data, size_t rank) = nullptr;
  // Sees only outputs of the right names, dtypes and shapes.
  void (*judge)(const CaseData& data, Verdict& verdict) = nullptr;

  Traffic (*traffic)(const CaseData& data, size_t rank) = nullptr;
  std::vector<Cut> (*cuts)() = nullptr;
  // Whether the case needs a communicator.
  bool (*communicates)(const CaseData& data) = [](const CaseData&) { return false; };

  // If set, may give a second case for the implementation to run, and compares their outputs.
  std::optional<CaseData> (*baseline)(const CaseData& data) = nullptr;
  void (*judge_against)(const CaseData& data, const CaseData& baseline, Verdict& verdict) = nullptr;
};

struct Suite {
  std::string name;
  std::vector<const Operation*> operations;  // the first is the default
  std::string_view grid;                     // JSON
};

struct Catalog {
  std::vector<Suite> suites;

  // These throw an input error that suggests the nearest name.
  const Suite& suite(std::string_view name) const;
  const Operation& operation(std::string_view name) const;

  // Several suites may have an operation: the one that starts `case_name`, or else the first.
  const Suite& suite_of(std::string_view operation, std::string_view case_name) const;
};

// Every operation has this attribute.
const Field& ranks_field();

// Fills in default attributes, and throws an input error if the inputs break the contract.
void validate_inputs(const Operation& operation, CaseData& data);

// Throws an input error for a missing or unknown output, or a wrong dtype or shape.
void validate_outputs(const Operation& operation, const CaseData& data);
void validate_outputs(std::vector<OutputSpec> specs, const Tensors& outputs,
                      const std::string& prefix);

}  // namespace moe
