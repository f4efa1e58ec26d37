// SPDX-License-Identifier: GPL-2.0-only
// What this server keeps in memory about one table, for all sessions.
#pragma once

#include <atomic>
#include <mutex>

#include "core/history.h"
#include "core/store.h"

namespace lostwax {

// A table has a space for its rows, by primary key, and then one for each other index, which maps
// that index's keys to primary keys. A slot is the number of one of those.
using Slot = uint32_t;
constexpr Slot kRows = 0;
constexpr Slot kMostSlots = 256;

// The AUTO_INCREMENT counter.
class Counter {
 public:
  // A state of the counter, to which a statement may return if nobody else has used it since.
  struct Position {
    uint64_t next = 1;
    uint64_t turn = 0;
  };

  uint64_t next() const;
  void reset(uint64_t next);
  // Returns the first of `count` values of the series that is at least `least`. Takes none if that
  // is above `most`.
  uint64_t reserve(const void* user, uint64_t least, uint64_t offset, uint64_t step, uint64_t count,
                   uint64_t most);
  // Notes a value that is in use. Returns the position from before.
  Position pass(const void* user, uint64_t value);
  void go_back(Position);

 private:
  void take_turn(const void* user);

  mutable std::mutex mutex_;
  Position position_;
  const void* user_ = nullptr;
};

class Table {
 public:
  Table(uint64_t id, Slot slots, bool is_temporary)
      : id(id), slots(slots), is_temporary(is_temporary), ceilings_(slots) {}

  Space space(Slot slot) const { return id * kMostSlots + slot; }

  // Whether no committed key is as high as `key`, which the caller must have locked. The first
  // question about a space is a crossing, if `may_ask` allows one.
  bool is_above_all(const Caller&, Store&, Slot, View key, bool may_ask);
  // To be called before a commit that adds `key` is sent.
  void raise_ceiling(Slot, View key);
  void note_empty();

  const uint64_t id;
  const Slot slots;
  const bool is_temporary;

  // Older snapshots cannot read the table, which has since been made, emptied or rebuilt.
  std::atomic<Moment> born{0};
  // The statement that made the table, which no other can see yet.
  std::atomic<int64_t> maker{-1};
  // Estimates, for the optimizer.
  std::atomic<int64_t> rows{0};
  std::atomic<uint64_t> row_bytes{0};

  Counter counter;
  // The next key, for a table that has no primary key.
  std::atomic<uint64_t> next_row_id{1};
  // Held while the first to open the table reads the counters and the estimates from the store.
  std::mutex opening;
  bool is_open = false;

  // Held while the table's record in the catalog is written.
  std::mutex recording;
  std::string name;
  // A restart goes on from this, or from the highest value in the table if that is more.
  std::atomic<uint64_t> recorded_counter{1};

 private:
  struct Ceiling {
    // All keys are below this, if `is_known`; else only those that this server has written.
    std::string bound;
    bool is_known = false;
  };

  std::mutex mutex_;
  std::vector<Ceiling> ceilings_;
};

}  // namespace lostwax
