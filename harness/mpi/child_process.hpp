#pragma once

#include <functional>

namespace moe {

// For a step that exits in place of failing. The program goes on in a child process, where this
// does the step and returns true. The parent passes interrupts on, and exits as the child does;
// but if the child ended inside the step, this returns false there.
bool continue_in_child(const std::function<void()>& step);

}  // namespace moe
