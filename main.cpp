#include "harness/cli/program.hpp"
#include "kernels/entry.hpp"
#include "suites/catalog.hpp"

int main(int argc, char** argv) {
  moe::BuiltIns built_ins;
  built_ins.simulator = &moe::kernels::simulated::plugin();
#if MOE_HAVE_CUDA
  built_ins.cuda = &moe::kernels::gpu::plugin();
#endif
  return moe::run_program({argv, argv + argc}, moe::catalog(), built_ins);
}
