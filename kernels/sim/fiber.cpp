#include "kernels/sim/fiber.hpp"

#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <new>

#include "kernels/sim/sanitizer.hpp"

namespace moe::sim {
namespace {

namespace context = boost::context::detail;

constexpr size_t kStackBytes = size_t{256} << 10U;
constexpr size_t kGuardBytes = size_t{64} << 10U;  // unmapped, so that an overflow is a fault

}  // namespace

Fiber::Fiber(void (*entry)(), size_t ordinal) : entry_(entry), stack_bytes_(kStackBytes) {
  void* mapping = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = mapping;
  mprotect(mapping, kGuardBytes, PROT_NONE);
  char* stack = static_cast<char*>(mapping) + kGuardBytes;
  stack_ = stack;
  // Stacks that all started at one offset in a page would all map to the same few cache sets.
  const size_t used = kStackBytes - ordinal % 64 * 448;
  context_ = context::make_fcontext(stack + used, used, [](context::transfer_t transfer) {
    const Handover handover = *static_cast<const Handover*>(transfer.data);
    arrive(transfer.fctx, handover);
    handover.to->entry_();
  });
}

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
  set_forbidden(mapping_, kGuardBytes + kStackBytes, false);  // abandoned frames leave red zones
  munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::arrive(void* previous_context, const Handover& handover) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(handover.to->sanitizer_state_, &handover.from->stack_,
                                  &handover.from->stack_bytes_);
#endif
  handover.from->context_ = previous_context;
}

void Fiber::switch_to(Fiber& next) {
  Handover handover{this, &next};
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&sanitizer_state_, next.stack_, next.stack_bytes_);
#endif
  const context::transfer_t transfer = context::jump_fcontext(next.context_, &handover);
  arrive(transfer.fctx, *static_cast<const Handover*>(transfer.data));
}

}  // namespace moe::sim
