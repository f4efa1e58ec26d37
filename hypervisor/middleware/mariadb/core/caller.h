// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <chrono>
#include <cstddef>

namespace lostwax {

using Clock = std::chrono::steady_clock;

// How often a wait looks whether its caller has been killed.
constexpr std::chrono::milliseconds kKillPoll{100};

// The session on whose behalf the core works and waits.
class Caller {
 public:
  virtual ~Caller() = default;
  virtual bool is_killed() const = 0;
  // How long to wait for a lock.
  virtual Clock::duration lock_patience() const = 0;
  // How long to wait for a module that cannot be reached.
  virtual Clock::duration module_patience() const = 0;
  // Whether that holds also for a module that has never answered.
  virtual bool needs_module() const { return false; }
  // The most memory that one transaction's writes and locks may take.
  virtual size_t transaction_bytes() const = 0;
};

}  // namespace lostwax
