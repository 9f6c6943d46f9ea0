// A host plug-in for the tests. It shares no code with the kernels or the references.
//
// Each operation has a folder. Its legal.hpp divides a legal implementation into `Steps`, a struct
// of functions, of which there are two objects: `steps`, which the implementation calls, and
// `legal`, which never changes. A variant replaces some of `steps` as the library is loaded:
//
//   // The noise multiplies the logit.
//   VARIANT(noise_multiplied) {
//     steps.add_noise = [](float logit, float noise) { return logit * noise; };
//   }
//
// It may instead tamper with the call, through common/tamper.hpp. Every variant needs a test, which
// tests/test_variants.py checks.
#pragma once

#include <functional>
#include <string>

namespace variants {

// An object of this type registers a variant.
struct Variant {
  Variant(const std::string& name, std::function<void()> replace_steps);
};

// Throws unless exactly one variant has the name.
void apply_variant(const std::string& name);

}  // namespace variants

#define VARIANT(name)                             \
  void name();                                    \
  const Variant name##_registration(#name, name); \
  void name()

// The names of all variants, one a line.
extern "C" const char* moe_test_variant_names();
