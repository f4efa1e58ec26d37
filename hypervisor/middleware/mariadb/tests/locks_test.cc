// SPDX-License-Identifier: GPL-2.0-only
#include <bitset>
#include <future>
#include <random>

#include "tests/support.h"

namespace lostwax {
namespace {

using Outcome = Locks::Outcome;

Locks::Wish shared(Range range) { return {1, std::move(range), LockMode::Shared}; }
Locks::Wish exclusive(View key) { return {1, Range::point(key), LockMode::Exclusive}; }

struct LocksTest : testing::Test {
  // Returns when the owner is waiting.
  std::future<std::optional<Fault>> wait_for(Locks::Owner& owner, Locks::Wish wish) {
    const size_t before = locks.waiting();
    auto fault = std::async(std::launch::async, [this, &owner, wish] {
      return fault_of([&] { locks.acquire(caller, owner, wish); });
    });
    wait_until([&] { return locks.waiting() > before; });
    return fault;
  }

  Locks locks;
  TestCaller caller;
  Locks::Owner first, second, third;
};

TEST(RangeSet, AgreesWithABitmap) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    RangeSet set;
    std::bitset<33> model;
    for (int step = 0; step < 12; ++step) {
      const int lower = random() % 32;
      const int upper = std::min<int>(lower + 1 + random() % 6, 33);
      std::bitset<33> bits;
      for (int bit = lower; bit < upper; ++bit) bits.set(bit);
      const Range range{key(lower), upper == 33 ? std::nullopt : std::optional(key(upper))};
      ASSERT_EQ(set.overlaps(range), (model & bits).any());
      ASSERT_EQ(set.covers(range), (model & bits) == bits);
      set.add(range);
      model |= bits;
    }
  }
}

TEST_F(LocksTest, ARangeKeepsWritersOutOfItsGapsAlone) {
  EXPECT_EQ(locks.try_acquire(first, shared({"b", "d"})), Outcome::Won);
  EXPECT_EQ(locks.try_acquire(first, shared({"b", "c"})), Outcome::Had);
  EXPECT_EQ(locks.try_acquire(second, shared({"c", "e"})), Outcome::Won);
  EXPECT_EQ(locks.try_acquire(third, exclusive("bb")), Outcome::Refused);
  EXPECT_EQ(locks.try_acquire(third, exclusive("e")), Outcome::Won);
  locks.release_all(first);
  EXPECT_EQ(first.bytes(), 0);
  EXPECT_EQ(locks.try_acquire(third, exclusive("bb")), Outcome::Won);
}

TEST_F(LocksTest, ReadersDoNotOvertakeAWaitingWriter) {
  locks.acquire(caller, first, shared({"a", "c"}));
  auto writer = wait_for(second, exclusive("b"));
  EXPECT_EQ(locks.try_acquire(third, shared({"a", "c"})), Outcome::Refused);
  EXPECT_EQ(locks.try_acquire(first, exclusive("b")), Outcome::Won) << "the writer waits for it";
  locks.release_all(first);
  EXPECT_EQ(writer.get(), std::nullopt);
}

TEST_F(LocksTest, TheWaitThatClosesACycleFails) {
  locks.acquire(caller, first, exclusive("a"));
  locks.acquire(caller, second, exclusive("b"));
  locks.acquire(caller, third, exclusive("c"));
  auto one = wait_for(first, exclusive("b"));
  auto two = wait_for(second, exclusive("c"));
  EXPECT_EQ(fault_of([&] { locks.acquire(caller, third, exclusive("a")); }), Fault::Deadlock);
  locks.release_all(third);
  EXPECT_EQ(two.get(), std::nullopt);
  locks.release_all(second);
  EXPECT_EQ(one.get(), std::nullopt);
}

TEST_F(LocksTest, AWaitEndsAtAKillOrATimeOut) {
  locks.acquire(caller, first, exclusive("a"));
  auto killed = wait_for(second, exclusive("a"));
  caller.killed = true;
  EXPECT_EQ(killed.get(), Fault::Killed);
  TestCaller hasty;
  hasty.patience = 1ms;
  EXPECT_EQ(fault_of([&] { locks.acquire(hasty, third, exclusive("a")); }), Fault::LockTimeout);
  EXPECT_EQ(locks.waiting(), 0);
}

}  // namespace
}  // namespace lostwax
