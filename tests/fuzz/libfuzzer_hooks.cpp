// What libFuzzer calls. MOE_FUZZ_READER names the target, and its seeds are written to the folder
// MOE_FUZZ_SEEDS if that is set.
#include <cstdlib>
#include <cstring>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/print.hpp"
#include "harness/core/text.hpp"
#include "harness/result/result.hpp"
#include "tests/fuzz/target.hpp"

// Weak, so that this file also links without libFuzzer.
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace moe::fuzz {
namespace {

const Target* chosen_target = nullptr;
std::vector<std::string> chosen_seeds;

const Target& find_target(std::string_view name) {
  std::vector<std::string> known;
  for (const Target* target : kTargets) {
    if (target->name == name) return *target;
    known.emplace_back(target->name);
  }
  unknown_name("reader", name, known);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) try {
  const char* name = std::getenv("MOE_FUZZ_READER");
  chosen_target = &find_target(name != nullptr ? name : "");
  chosen_seeds = chosen_target->seeds();
  const char* folder = std::getenv("MOE_FUZZ_SEEDS");
  for (size_t i = 0; folder != nullptr && i < chosen_seeds.size(); ++i) {
    write_file(fmt::format("{}/seed-{}", folder, i), chosen_seeds[i]);
  }
  return 0;
} catch (const InputError& error) {
  print_error(error.what());
  std::exit(kExitBadInput);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen_target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  Dice dice(seed);
  if (dice.one_in(8)) return LLVMFuzzerMutate(data, size, room);
  const std::string input(reinterpret_cast<const char*>(data), size);
  const std::string mutant = chosen_target->mutate(input, dice.pick(chosen_seeds), dice);
  return mutant.copy(reinterpret_cast<char*>(data), room);
}

}  // namespace moe::fuzz
