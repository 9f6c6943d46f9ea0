#pragma once

#include <chrono>

namespace moe {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  double seconds() const { return seconds_; }
  double share_used() const { return seconds_since(start_) / seconds_; }
  bool passed() const { return seconds_since(start_) >= seconds_; }

 private:
  double seconds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace moe
