// SPDX-License-Identifier: GPL-2.0-only
#include "core/table.h"

#include <algorithm>

namespace lostwax {
namespace {

// Wide enough that no sum or product of the counter's arguments overflows.
using Wide = unsigned __int128;

uint64_t saturated(Wide number) { return static_cast<uint64_t>(std::min<Wide>(number, ~0ULL)); }

}  // namespace

uint64_t Counter::next() const {
  const std::lock_guard lock(mutex_);
  return position_.next;
}

void Counter::take_turn(const void* user) {
  if (user != user_) ++position_.turn;
  user_ = user;
}

void Counter::reset(uint64_t next) {
  const std::lock_guard lock(mutex_);
  take_turn(nullptr);
  position_.next = next;
}

uint64_t Counter::reserve(const void* user, uint64_t least, uint64_t offset, uint64_t step,
                          uint64_t count, uint64_t most) {
  const std::lock_guard lock(mutex_);
  take_turn(user);
  Wide first = std::max(least, position_.next);
  first += (step + offset % step - first % step) % step;
  if (first <= most) position_.next = saturated(first + Wide{count} * step);
  return saturated(first);
}

Counter::Position Counter::pass(const void* user, uint64_t value) {
  const std::lock_guard lock(mutex_);
  take_turn(user);
  const Position before = position_;
  position_.next = std::max(position_.next, saturated(Wide{value} + 1));
  return before;
}

void Counter::go_back(Position position) {
  const std::lock_guard lock(mutex_);
  if (position.turn == position_.turn) position_ = position;
}

bool Table::is_above_all(const Caller& caller, Store& store, Slot slot, View key, bool may_ask) {
  std::unique_lock lock(mutex_);
  Ceiling& ceiling = ceilings_[slot];
  if (!ceiling.is_known && may_ask) {
    lock.unlock();
    for (const Entry& last : store.scan(caller, {space(slot), {}, Direction::Backward}).entries) {
      raise_ceiling(slot, last.key.view());
    }
    lock.lock();
    ceiling.is_known = true;
  }
  return ceiling.is_known && key >= ceiling.bound;
}

void Table::raise_ceiling(Slot slot, View key) {
  const std::lock_guard lock(mutex_);
  if (key >= ceilings_[slot].bound) ceilings_[slot].bound = after(key);
}

void Table::note_empty() {
  const std::lock_guard lock(mutex_);
  ceilings_.assign(slots, {"", true});
  rows = 0;
}

}  // namespace lostwax
