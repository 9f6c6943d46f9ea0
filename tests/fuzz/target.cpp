#include "tests/fuzz/target.hpp"

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "tests/fuzz/scratch.hpp"

namespace moe::fuzz {

bool Target::accepts(std::string_view input) const {
  write_file(input_path(), input);
  try {
    use(input_path());
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::string Target::input_path() const { return scratch_path(name); }

std::string Target::mutant(std::string input, const std::vector<std::string>& donors,
                           Dice& dice) const {
  do {
    input = mutate(input, dice.pick(donors), dice);
  } while (dice.one_in(2));
  return input;
}

std::string project_file(const std::string& path) { return contents_of(MOE_SOURCE_DIR "/" + path); }

}  // namespace moe::fuzz
