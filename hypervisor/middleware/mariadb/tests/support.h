// SPDX-License-Identifier: GPL-2.0-only
// A store in memory that counts crossings, and a table of three columns on it.
#pragma once

#include <gtest/gtest.h>

#include <thread>

#include "core/cursor.h"
#include "core/error.h"

namespace lostwax {

using namespace std::chrono_literals;

struct TestCaller final : Caller {
  bool is_killed() const override { return killed; }
  Clock::duration lock_patience() const override { return patience; }
  Clock::duration module_patience() const override { return patience; }
  size_t transaction_bytes() const override { return most_bytes; }

  std::atomic<bool> killed{false};
  Clock::duration patience = 60s;
  size_t most_bytes = 1 << 30;
};

template <typename Work>
std::optional<Fault> fault_of(Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error.fault;
  }
}

template <typename Condition>
void wait_until(Condition condition) {
  const Clock::time_point deadline = Clock::now() + 60s;
  while (!condition()) {
    ASSERT_LT(Clock::now(), deadline);
    std::this_thread::sleep_for(100us);
  }
}

class MemoryStore final : public Store {
 public:
  Value get(const Caller&, Place) override;
  std::optional<size_t> find_taken(const Caller&, const std::vector<Place>&) override;
  Batch scan(const Caller&, const Scan&) override;
  uint32_t count(const Caller&, Space, const Range&, uint32_t most) override;
  uint64_t size(const Caller&, Space) override;
  void commit(const Caller&, const std::vector<Change>&) override;

  size_t entries() const;

  std::atomic<int> crossings{0};
  // Called when a commit has been applied or refused, before its caller knows.
  std::function<void()> before_answer = [] {};

 private:
  using Spaces = std::map<Space, std::map<std::string, Bytes, std::less<>>>;

  Value find(Place);
  bool apply(const std::vector<Change>&);

  mutable std::mutex mutex_;
  Spaces spaces_;
};

// `id` is the primary key, `group` has an index, and `name` a unique one.
struct Item {
  int id;
  int group;
  int name;

  static Item of(View bytes);
  Row row() const;
  bool operator==(const Item& other) const {
    return id == other.id && group == other.group && name == other.name;
  }
};
using Items = std::vector<Item>;

std::ostream& operator<<(std::ostream&, const Item&);
std::string key(int number);

constexpr Slot kByGroup = 1;
constexpr Slot kByName = 2;
constexpr Access kSnapshot{};
constexpr Access kForUpdate{LockMode::Exclusive};

struct World {
  MemoryStore store;
  Database database{store, 1 << 30};
  std::shared_ptr<Table> table = database.catalog.create(TestCaller(), "items", 3, false, 1);
};

struct Client {
  explicit Client(World& world) : table(world.table), transaction(world.database, caller) {}

  Cursor open(Slot, Access, Range = {}, Direction = Direction::Forward);
  Items read(Slot = kRows, Access = kSnapshot, Range = {}, Direction = Direction::Forward);
  std::optional<Item> get(int id, Access = kSnapshot);
  // These return the slot in which the item is a duplicate.
  std::optional<Slot> insert(Item, Check = Check::Now);
  std::optional<Slot> update(int id, Item);
  void remove(int id);
  void commit() { ASSERT_FALSE(transaction.commit()); }
  // Commits the items {n, n % 10, n} for n below `count`.
  void fill(int count);

  std::shared_ptr<Table> table;
  TestCaller caller;
  Transaction transaction;
};

}  // namespace lostwax
