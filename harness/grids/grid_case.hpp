#pragma once

#include <string>

#include "harness/grids/catalog.hpp"

namespace moe {

// A case that is generated. Its name, suite/family/axis=value,..., says everything about it.
struct GridCase {
  const Suite* suite = nullptr;
  const Operation* operation = nullptr;
  std::string family;
  Settings axes;  // defaults included
  std::string name;
  bool timed = false;

  // Throws an input error if the axes are unknown, out of range or break the contract.
  static GridCase make(const Suite& suite, const Operation& operation, const std::string& family,
                       const Settings& axes);
  static GridCase from_name(const Catalog& catalog, const std::string& name);

  // Another salt gives other values in tensors of the same shapes.
  CaseData generate(uint64_t seed, uint32_t salt = 0) const;

  double footprint() const;

  // A relative path for the case's file. A name too long for a file is cut, and given a hash.
  std::string file_name() const;
};

// Families are part of names and paths, so they are letters, digits, '_' and '-'.
void check_family_name(const std::string& family);

}  // namespace moe
