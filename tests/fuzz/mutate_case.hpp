#pragma once

#include <string>

#include "harness/cases/safetensors.hpp"
#include "tests/fuzz/dice.hpp"

namespace moe::fuzz {

std::string pack_case(const SafetensorsFile& file);

// Mostly keeps the container sound, and changes attributes, shapes, dtypes, names or values.
std::string mutate_case(const std::string& bytes, const std::string& donor, Dice& dice);

}  // namespace moe::fuzz
