// SPDX-License-Identifier: GPL-2.0-only
#include "core/locks.h"

#include <algorithm>

#include "core/error.h"

namespace lostwax {
namespace {

using Upper = std::optional<std::string>;

constexpr size_t kRangeOverhead = 128;

size_t cost(const std::string& lower, const Upper& upper) {
  return kRangeOverhead + lower.size() + (upper ? upper->size() : 0);
}

bool reaches(const Upper& upper, const Upper& other) {
  return !upper || (other && *upper >= *other);
}

bool conflict(const Locks::Wish& one, const Locks::Wish& other) {
  return one.space == other.space && one.range.overlaps(other.range) &&
         (one.mode == LockMode::Exclusive || other.mode == LockMode::Exclusive);
}

}  // namespace

RangeSet::Ranges::iterator RangeSet::erase(Ranges::iterator range) {
  bytes_ -= cost(range->first, range->second);
  return ranges_.erase(range);
}

void RangeSet::add(const Range& added) {
  Range joined = added;
  auto next = ranges_.upper_bound(added.lower);
  if (next != ranges_.begin()) {
    const auto& [lower, upper] = *std::prev(next);
    if (!upper || *upper >= added.lower) {
      joined.lower = lower;
      --next;
    }
  }
  for (; next != ranges_.end() && (!joined.upper || next->first <= *joined.upper);
       next = erase(next)) {
    if (reaches(next->second, joined.upper)) joined.upper = next->second;
  }
  bytes_ += cost(joined.lower, joined.upper);
  ranges_.emplace_hint(next, std::move(joined.lower), std::move(joined.upper));
}

void RangeSet::remove(const Range& range) {
  const auto found = ranges_.find(range.lower);
  if (found != ranges_.end() && found->second == range.upper) erase(found);
}

bool RangeSet::covers(const Range& range) const {
  const auto next = ranges_.upper_bound(range.lower);
  return next != ranges_.begin() && reaches(std::prev(next)->second, range.upper);
}

bool RangeSet::overlaps(const Range& range) const {
  const auto next = ranges_.upper_bound(range.lower);
  if (next != ranges_.end() && range.ends_above(next->first)) return true;
  if (next == ranges_.begin()) return false;
  const Upper& upper = std::prev(next)->second;
  return !upper || *upper > range.lower;
}

bool Locks::Held::blocks(const Wish& wish) const {
  return exclusive.overlaps(wish.range) ||
         (wish.mode == LockMode::Exclusive && shared.overlaps(wish.range));
}

std::vector<const Locks::Owner*> Locks::blockers(const Owner& owner, const Wish& wish) const {
  std::vector<const Owner*> found;
  const Held* own = nullptr;
  if (const auto space = held_.find(wish.space); space != held_.end()) {
    for (const auto& [holder, held] : space->second) {
      if (holder == &owner) {
        own = &held;
      } else if (held.blocks(wish)) {
        found.push_back(holder);
      }
    }
  }
  for (const Waiter& earlier : waiters_) {
    if (earlier.owner == &owner) break;
    // To queue behind one who waits for us would be a deadlock of our own making.
    if (conflict(wish, *earlier.wish) && !(own && own->blocks(*earlier.wish))) {
      found.push_back(earlier.owner);
    }
  }
  return found;
}

bool Locks::is_deadlocked(const Owner& owner, const Wish& wish) const {
  std::vector<const Owner*> open = blockers(owner, wish);
  std::set<const Owner*> seen;
  while (!open.empty()) {
    const Owner* blocker = open.back();
    open.pop_back();
    if (blocker == &owner) return true;
    if (!seen.insert(blocker).second) continue;
    for (const Waiter& waiter : waiters_) {
      if (waiter.owner != blocker) continue;
      const std::vector<const Owner*> next = blockers(*blocker, *waiter.wish);
      open.insert(open.end(), next.begin(), next.end());
    }
  }
  return false;
}

Locks::Outcome Locks::grant_if_free(Owner& owner, const Wish& wish) {
  if (wish.range.is_empty()) return Outcome::Had;
  const auto [entry, is_new] = held_[wish.space].try_emplace(&owner);
  if (is_new) owner.spaces_.insert(wish.space);
  Held& held = entry->second;
  if (held.exclusive.covers(wish.range) ||
      (wish.mode == LockMode::Shared && held.shared.covers(wish.range))) {
    return Outcome::Had;
  }
  if (!blockers(owner, wish).empty()) return Outcome::Refused;

  RangeSet& ranges = held.of(wish.mode);
  owner.bytes_ -= ranges.bytes();
  ranges.add(wish.range);
  owner.bytes_ += ranges.bytes();
  return Outcome::Won;
}

Locks::Outcome Locks::try_acquire(Owner& owner, const Wish& wish) {
  const std::lock_guard lock(mutex_);
  return grant_if_free(owner, wish);
}

Locks::Outcome Locks::acquire(const Caller& caller, Owner& owner, const Wish& wish) {
  std::unique_lock lock(mutex_);
  Outcome outcome = grant_if_free(owner, wish);
  if (outcome != Outcome::Refused) return outcome;

  // Only a new wait can close a cycle, so to look once is enough.
  const auto place = waiters_.insert(waiters_.end(), {&owner, &wish});
  const Clock::time_point deadline = Clock::now() + caller.lock_patience();
  std::optional<Fault> fault;
  if (is_deadlocked(owner, wish)) fault = Fault::Deadlock;
  while (!fault && outcome == Outcome::Refused) {
    if (caller.is_killed()) {
      fault = Fault::Killed;
    } else if (Clock::now() >= deadline) {
      fault = Fault::LockTimeout;
    } else {
      changed_.wait_until(lock, std::min(deadline, Clock::now() + kKillPoll));
      outcome = grant_if_free(owner, wish);
    }
  }
  waiters_.erase(place);
  if (!fault) return outcome;
  changed_.notify_all();
  throw Error(*fault);
}

void Locks::release(Owner& owner, const Wish& wish) {
  const std::lock_guard lock(mutex_);
  RangeSet& ranges = held_.at(wish.space).at(&owner).of(wish.mode);
  owner.bytes_ -= ranges.bytes();
  ranges.remove(wish.range);
  owner.bytes_ += ranges.bytes();
  changed_.notify_all();
}

void Locks::release_space(Owner& owner, Space space) {
  if (owner.spaces_.erase(space) == 0) return;
  const std::lock_guard lock(mutex_);
  const auto holders = held_.find(space);
  const auto held = holders->second.find(&owner);
  owner.bytes_ -= held->second.shared.bytes() + held->second.exclusive.bytes();
  holders->second.erase(held);
  if (holders->second.empty()) held_.erase(holders);
  changed_.notify_all();
}

void Locks::release_all(Owner& owner) {
  while (!owner.spaces_.empty()) release_space(owner, *owner.spaces_.begin());
}

size_t Locks::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiters_.size();
}

}  // namespace lostwax
