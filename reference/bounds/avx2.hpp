#pragma once

// Eigen is built for the oldest x86-64. A function with this mark is also built for AVX2.
#if defined(__x86_64__) && __GNUC__ >= 12 && !defined(__clang__)
#define MOE_ALSO_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define MOE_ALSO_AVX2
#endif
