// SPDX-License-Identifier: GPL-2.0-only
// What the host offers: ordered maps, and atomic commits. docs/modules.md has the protocol.
#pragma once

#include <vector>

#include "core/bytes.h"
#include "core/caller.h"

namespace lostwax {

constexpr size_t kMostKeyBytes = 64 << 10;
constexpr size_t kMostValueBytes = 64 << 20;

struct Place {
  Space space;
  View key;
};

struct Scan {
  Space space;
  Range range;
  Direction direction = Direction::Forward;
  // Each value is a key in this space, whose value comes along.
  std::optional<Space> rows = std::nullopt;
  uint32_t most_entries = 1;
  uint32_t most_bytes = 1 << 20;
};

struct Entry {
  Bytes key;
  Bytes value;
  Value row = std::nullopt;
};

struct Batch {
  std::vector<Entry> entries;
  bool has_more = false;
};

struct Change {
  // An Insert fails the commit if its key is there. A Drop empties the space.
  enum Kind : uint8_t { Put = 1, Insert, Delete, Drop };

  Kind kind;
  Space space;
  View key = {};
  View value = {};
};

// Each call is one crossing to the host as a rule, and throws Error.
class Store {
 public:
  virtual ~Store() = default;
  virtual Value get(const Caller&, Place) = 0;
  // The index of the first place that is taken.
  virtual std::optional<size_t> find_taken(const Caller&, const std::vector<Place>&) = 0;
  virtual Batch scan(const Caller&, const Scan&) = 0;
  virtual uint32_t count(const Caller&, Space, const Range&, uint32_t most) = 0;
  virtual uint64_t size(const Caller&, Space) = 0;
  // Durable on return. After Fault::InDoubt it may have been applied, but the outcome is settled
  // before any later call is answered. After any other fault it has not.
  virtual void commit(const Caller&, const std::vector<Change>&) = 0;
};

}  // namespace lostwax
