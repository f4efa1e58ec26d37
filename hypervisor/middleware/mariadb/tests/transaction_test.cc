// SPDX-License-Identifier: GPL-2.0-only
#include <algorithm>
#include <future>
#include <random>

#include "tests/support.h"

namespace lostwax {
namespace {

struct TransactionTest : testing::Test, World {
  template <typename Work>
  int crossings_of(Work work) {
    const int before = store.crossings;
    work();
    return store.crossings - before;
  }

  Client first{*this};
  Client second{*this};
};

using Model = std::map<int, Item>;

void expect_view(Client& client, const Model& model) {
  for (const Slot slot : {kRows, kByGroup, kByName}) {
    Items items;
    for (const auto& [id, item] : model) items.push_back(item);
    std::sort(items.begin(), items.end(), [&](const Item& one, const Item& other) {
      return one.row().keys[slot].bytes < other.row().keys[slot].bytes;
    });
    ASSERT_EQ(client.read(slot), items);
    std::reverse(items.begin(), items.end());
    ASSERT_EQ(client.read(slot, kSnapshot, {}, Direction::Backward), items);
  }
  ASSERT_EQ(client.transaction.count(*client.table).value_or(model.size()), model.size());
}

void change_at_random(std::mt19937& random, Client& client, Model& model) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const int id = below(40);
  const Item item{below(4) ? id : below(40), below(5), below(80)};
  Model next = model;
  const bool exists = next.erase(id);
  if (exists && below(3) == 0) {
    client.remove(id);
    model = next;
    return;
  }
  const bool is_duplicate = std::any_of(next.begin(), next.end(), [&](const auto& other) {
    return other.second.id == item.id || other.second.name == item.name;
  });
  ASSERT_EQ((exists ? client.update(id, item) : client.insert(item)).has_value(), is_duplicate);
  next[item.id] = item;
  if (!is_duplicate) model = next;
}

TEST_F(TransactionTest, OwnWritesSavepointsAndSnapshotsAgreeWithAModel) {
  std::mt19937 random(1);
  Model committed, seen;
  for (int round = 0; round < 60; ++round) {
    if (round % 7 == 0) {
      second.commit();
      second.transaction.begin_snapshot();
      seen = committed;
    }
    Model model = committed;
    for (int step = 0; step < 8; ++step) change_at_random(random, first, model);
    const WriteSet::Mark mark = first.transaction.mark();
    Model undone = model;
    for (int step = 0; step < 8; ++step) change_at_random(random, first, undone);
    expect_view(first, undone);
    first.transaction.roll_back(mark);
    expect_view(first, model);
    if (round % 5 == 0) {
      first.transaction.roll_back();
    } else {
      first.commit();
      committed = model;
    }
    expect_view(second, seen);
  }
  second.commit();
  EXPECT_EQ(database.history.bytes(), 0);
}

TEST_F(TransactionTest, InsertsThatAreCheckedLaterTakeOneCrossing) {
  first.insert({1000, 0, 1000});
  first.commit();
  EXPECT_EQ(1, crossings_of([&] {
              for (int id = 0; id < 100; ++id) first.insert({id, 0, id}, Check::Later);
              first.commit();
            }));
  EXPECT_EQ(0, crossings_of([&] { first.insert({1001, 0, 1001}); })) << "above every key";
  EXPECT_EQ(1, crossings_of([&] { first.insert({500, 0, 500}); }));
}

TEST_F(TransactionTest, ACommitNamesTheFirstDuplicateByRowAndAppliesNothing) {
  first.fill(10);
  for (const Item item : Items{{20, 0, 20}, {21, 0, 9}, {3, 0, 22}})
    first.insert(item, Check::Later);
  const auto duplicate = first.transaction.commit();
  ASSERT_TRUE(duplicate);
  EXPECT_EQ(duplicate->slot, kByName);
  EXPECT_EQ(Item::of(duplicate->row.view()).id, 21);
  EXPECT_EQ(first.read().size(), 10);
}

TEST_F(TransactionTest, ACommitThatIsUnderWayIsSeenByNoSnapshotWhetherOrNotItFails) {
  first.fill(3);
  const Items before = second.read(kByGroup);
  for (const int id : {1, 7}) {
    std::future<Items> seen;
    store.before_answer = [&] {
      const int crossings = store.crossings;
      seen = std::async(std::launch::async, [&] { return second.read(kByGroup); });
      wait_until([&] { return store.crossings > crossings; });
    };
    first.insert({id, 1, 50}, Check::Later);
    EXPECT_EQ(first.transaction.commit().has_value(), id == 1);
    EXPECT_EQ(seen.get(), before);
  }
}

TEST_F(TransactionTest, ARowThatOthersMovedInAnIndexIsSeenOnceAfterOurOwnUpdate) {
  first.fill(2);
  second.transaction.begin_snapshot();
  first.update(0, {0, 5, 0});
  first.commit();
  second.update(0, {0, 5, 9});
  EXPECT_EQ(second.read(kByGroup), (Items{{1, 1, 1}, {0, 5, 9}}));
}

TEST_F(TransactionTest, ALockingScanSeesWhatWasCommittedAfterItReadAhead) {
  first.fill(4);
  Cursor cursor = second.open(kByGroup, kForUpdate);
  ASSERT_TRUE(cursor.next());
  first.update(1, {1, 8, 1});
  first.update(2, {2, 2, 77});
  first.remove(3);
  first.insert({9, 1, 9});
  first.commit();
  Items rest;
  while (const auto found = cursor.next()) rest.push_back(Item::of(found->row.view()));
  EXPECT_EQ(rest, (Items{{9, 1, 9}, {2, 2, 77}, {1, 8, 1}}));
}

TEST_F(TransactionTest, ALockingScanReadsAheadNeedsLittleMemoryAndKeepsPhantomsOut) {
  first.fill(3000);
  second.caller.most_bytes = 1000;
  EXPECT_EQ(4, crossings_of([&] { EXPECT_EQ(second.read(kRows, kForUpdate).size(), 3000); }));
  first.caller.patience = 0s;
  EXPECT_EQ(fault_of([&] { first.insert({5000, 0, 5000}); }), Fault::LockTimeout);
}

TEST_F(TransactionTest, ASnapshotFailsOnlyForTheTableWhoseHistoryHasOverflowed) {
  first.fill(100);
  const auto other = database.catalog.create(first.caller, "other", 3, false, 1);
  database.history.set_limit(10000);
  second.transaction.begin_snapshot();
  for (int id = 0; id < 100; ++id) first.remove(id);
  first.commit();
  EXPECT_LE(database.history.bytes(), 10000);
  EXPECT_EQ(fault_of([&] { second.read(); }), Fault::SnapshotTooOld);
  EXPECT_FALSE(second.transaction.get(*other, key(1), kSnapshot));
}

TEST_F(TransactionTest, ASnapshotThatLosesItsHistoryDuringAWalkSkipsNoRow) {
  first.fill(100);
  second.transaction.begin_snapshot();
  second.update(10, {10, 0, 1000});
  Cursor cursor = second.open(kByGroup, kSnapshot);
  ASSERT_TRUE(cursor.next());
  database.history.set_limit(0);
  first.remove(99);
  first.commit();
  EXPECT_EQ(fault_of([&] { cursor.next(); }), Fault::SnapshotTooOld);
}

TEST_F(TransactionTest, ACommitInDoubtEndsOlderSnapshots) {
  second.transaction.begin_snapshot();
  store.before_answer = [] { throw Error(Fault::InDoubt); };
  first.insert({1, 1, 1});
  EXPECT_EQ(fault_of([&] { first.commit(); }), Fault::InDoubt);
  EXPECT_EQ(fault_of([&] { second.read(); }), Fault::SnapshotTooOld);
  EXPECT_EQ(first.insert({1, 2, 2}), kRows);
}

TEST_F(TransactionTest, OnlyANewTableMayOutgrowTheLimit) {
  first.caller.most_bytes = 100000;
  EXPECT_EQ(fault_of([&] { first.fill(1000); }), Fault::TooBig);
  first.transaction.roll_back();
  for (int id = 0; id < 1000; ++id) {
    ASSERT_FALSE(first.transaction.spill(*table));
    first.insert({id, 0, id}, Check::Later);
  }
  first.commit();
  EXPECT_EQ(first.read(kByName).size(), 1000);
}

TEST_F(TransactionTest, ConcurrentTransfersKeepTheTotal) {
  first.fill(10);
  const auto teller = [&](int seed) {
    std::mt19937 random(seed);
    Client client(*this);
    for (int done = 0; done < 150;) {
      const auto fault = fault_of([&] {
        for (const int amount : {1, -1}) {
          const int id = random() % 10;
          Item item = client.read(kByName, kForUpdate, Range::point(key(id))).at(0);
          item.group += amount;
          client.update(id, item);
        }
        client.commit();
        ++done;
      });
      ASSERT_EQ(fault.value_or(Fault::Deadlock), Fault::Deadlock);
      client.transaction.roll_back();
    }
  };
  std::vector<std::future<void>> tellers;
  for (int seed = 0; seed < 4; ++seed)
    tellers.push_back(std::async(std::launch::async, teller, seed));
  for (auto& each : tellers) {
    do {
      int total = 0;
      for (const Item& item : second.read(kByGroup)) total += item.group;
      ASSERT_EQ(total, 45);
      second.commit();
    } while (each.wait_for(100us) != std::future_status::ready);
    each.get();
  }
}

}  // namespace
}  // namespace lostwax
