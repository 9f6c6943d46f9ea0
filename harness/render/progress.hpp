#pragma once

#include "harness/core/deadline.hpp"
#include "harness/result/result.hpp"

namespace moe {

// Shows results as they come: the cases that need attention and, on a terminal, a progress bar.
class Progress {
 public:
  // With `lists_all`, output that is not a terminal gets a line for every case.
  Progress(size_t total, bool lists_all) : lists_all_(lists_all), total_(total) { draw_bar(); }
  // For a run that ends after some time.
  explicit Progress(Deadline end) : end_(end) { draw_bar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase_bar(); }

  void show(const CaseResult& result);
  static void erase_bar();

 private:
  void draw_bar();

  bool lists_all_ = false;
  size_t total_ = SIZE_MAX;
  std::optional<Deadline> end_;
  size_t done_ = 0;
  size_t failed_ = 0;
  Deadline next_redraw_{0};
};

}  // namespace moe
