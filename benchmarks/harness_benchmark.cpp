// How fast moe-conform itself is. docs/measurements.md has the figures.
#include <benchmark/benchmark.h>

#include <cstdlib>

#include "harness/supervisor/pipeline.hpp"
#include "suites/catalog.hpp"

namespace moe {
namespace {

WorkerGroup& simulator() {
  static WorkerGroup workers = [] {
    setenv("MOE_CONFORM_LAUNCHER", MOE_PROGRAM, 1);
    GroupSettings settings;
    settings.worker.implementation = "cuda-sim";
    settings.timeout_seconds = 600;
    return WorkerGroup(settings);
  }();
  return workers;
}

void judge(benchmark::State& state, const std::string& name) {
  const GridCase grid_case = GridCase::from_name(catalog(), name);
  CaseData data = grid_case.generate(0);
  data.ranks[0].outputs = simulator().run(*grid_case.operation, data).outputs.at(0);
  for ([[maybe_unused]] const auto iteration : state) {
    Verdict verdict;
    grid_case.operation->judge(data, verdict);
    if (!verdict.passed()) return state.SkipWithError("the case fails");
  }
}

// Inputs, the worker, the simulated kernel, guards, the check and the digests.
void whole_case(benchmark::State& state, const std::string& name) {
  const Job job = job_for(GridCase::from_name(catalog(), name), 0);
  for ([[maybe_unused]] const auto iteration : state) {
    if (process(catalog(), job, executor_of(simulator())).status != Status::kPass)
      return state.SkipWithError("the case fails");
  }
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what is registered
void add(const char* kind, void (*function)(benchmark::State&, const std::string&),
         const std::string& name) {
  benchmark::RegisterBenchmark((kind + name).c_str(), function, name)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace
}  // namespace moe

int main(int argc, char** argv) {
  const std::string top8 = "topk/b/tokens=8192,experts=256,k=8,";
  const std::string tied_gate = "gates/b/tokens=4096,experts=256,k=8,factor=1,input=";
  for (const std::string& name : std::vector<std::string>{
           top8 + "bias=small",
           top8 + "scoring=sigmoid,renormalize=true,groups=8,top_groups=4,bias=small",
           "gates/b/tokens=8192,experts=256,k=8,factor=1.25,drop=position",
           // Ties should take under twice the time of the first of these.
           tied_gate + "uniform", tied_gate + "equal", tied_gate + "ties", tied_gate + "tiny",
           "scatter/b/tokens=1024,experts=256,k=8,hidden=2048,dtype=bf16",
           "scatter/b/op=combine,tokens=1024,experts=256,k=8,hidden=2048,dtype=bf16",
           "loss/b/steps=2,batch=1024,classes=128,width=512,optimizer=adam"}) {
    moe::add("judge/", moe::judge, name);
  }
  moe::add("whole_case/", moe::whole_case, "topk/b/tokens=4,experts=8,k=2");
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
