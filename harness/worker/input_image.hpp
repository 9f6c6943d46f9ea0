// An input's image: its bytes in an implementation's memory, with its strides and offset.
#pragma once

#include "harness/cases/case_data.hpp"
#include "harness/cases/verdict.hpp"

namespace moe {

// The gaps hold guard bytes. A packed tensor is its own image.
Tensor lay_out(const Tensor& tensor, const Layout& layout);

// `after` is what became of the image's bytes from `first` on. Returns whether they are unchanged.
bool check_unchanged(const std::string& name, const Tensor& image, size_t first,
                     std::span<const std::byte> after, Verdict& verdict);

}  // namespace moe
