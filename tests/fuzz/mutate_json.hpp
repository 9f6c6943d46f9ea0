#pragma once

#include <string>
#include <vector>

#include "harness/core/settings.hpp"
#include "tests/fuzz/dice.hpp"

namespace moe::fuzz {

// Changes, drops, repeats or adds one value. What it adds comes from `donor`, where it had the
// same place. A few results are damaged, or in another encoding.
std::string mutate_json(const std::string& text, const std::string& donor, Dice& dice);

// Sets one of the fields in `object`, which lies in `text`, mostly to a value that it may have.
std::string set_a_field(std::string_view text, std::string_view object,
                        const std::vector<Field>& fields, Dice& dice);

std::string damage_bytes(std::string bytes, Dice& dice);

}  // namespace moe::fuzz
