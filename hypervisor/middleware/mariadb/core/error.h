// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <stdexcept>
#include <string>

namespace lostwax {

enum class Fault {
  Unreachable,  // Nothing was applied.
  InDoubt,      // A commit was sent, and its answer never came.
  Module,       // The module refused, or its answer makes no sense.
  Full,
  Duplicate,
  Deadlock,
  LockTimeout,
  Killed,
  TooBig,
  SnapshotTooOld,
  TableChanged,
  NoSuchTable,
  TableExists,
  Corrupt,
};

class Error : public std::runtime_error {
 public:
  explicit Error(Fault fault, const std::string& text = "") : runtime_error(text), fault(fault) {}

  const Fault fault;
};

}  // namespace lostwax
