// Our kernels as a plug-in, so that --against can time one build beside another.
#include "kernels/entry.hpp"

const moe_plugin* moe_conform_plugin() { return &moe::kernels::MOE_BACKEND::plugin(); }
