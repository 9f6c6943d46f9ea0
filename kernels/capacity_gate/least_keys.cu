// For the drop policy `weight`: finds the C-th largest weight in each expert's queue.
#include "kernels/capacity_gate/gate.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;  // and the threads of a block: one for each

__global__ void queue_keys(const Gate g, const Admission a) {
  if (global_thread() >= a.order.routes()) return;
  const int route = static_cast<int>(global_thread());
  const int expert = g.ids[route];
  if (expert < 0) return;
  a.queued_keys[a.offsets[expert] + a.order.place(route, expert)] =
      sort_key(to_ordered(g.weights[route]), route);
}

struct SelectState {
  int histogram[kDigits];
  int scratch[kWarpSize];
  int digit;
  int larger;  // keys with the prefix so far and a larger digit
  int equal;
};

// A block an expert. A radix select fixes one digit a pass, and stops once all keys that share
// the prefix stay. Keys end in the route's number, so no two are equal.
__global__ void __launch_bounds__(kDigits) select_least_key(const Gate g, const Admission a) {
  const int expert = static_cast<int>(blockIdx.x);
  const int asked = a.order.totals[expert];
  if (asked <= g.capacity || g.capacity == 0) {
    if (thread_id() == 0) a.least_keys[expert] = g.capacity == 0 ? UINT64_MAX : 0;
    return;
  }
  SelectState& state = *shared_memory<SelectState>();
  const uint64_t* keys = a.queued_keys + a.offsets[expert];
  uint64_t prefix = 0;
  uint64_t fixed_bits = 0;
  auto places = static_cast<int>(g.capacity);
  for (int shift = 64 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    state.histogram[thread_id()] = 0;
    __syncthreads();
    for (int i = thread_id(); i < asked; i += kDigits) {
      if ((keys[i] & fixed_bits) == prefix) {
        atomicAdd(&state.histogram[keys[i] >> shift & (kDigits - 1)], 1);
      }
    }
    __syncthreads();
    const int digit = kDigits - 1 - thread_id();
    const int equal = state.histogram[digit];
    const int larger = block_scan(equal, state.scratch).before;
    if (larger < places && places <= larger + equal) {
      state.digit = digit;
      state.larger = larger;
      state.equal = equal;
    }
    __syncthreads();
    prefix |= static_cast<uint64_t>(state.digit) << shift;
    fixed_bits |= uint64_t{kDigits - 1} << shift;
    places -= state.larger;
    if (places == state.equal) break;
  }
  if (thread_id() == 0) a.least_keys[expert] = prefix;
}

}  // namespace

void launch_least_keys(void* stream, const Gate& gate, const Admission& admission) {
  launch_offsets(stream, admission.order.totals, gate.experts, 1, admission.offsets);
  launch(stream, {divide_up(admission.order.routes(), kDigits), kDigits}, queue_keys, gate,
         admission);
  launch(stream, {gate.experts, kDigits, sizeof(SelectState)}, select_least_key, gate, admission);
}

}  // namespace moe::kernels::MOE_BACKEND
