// SPDX-License-Identifier: GPL-2.0-only
#include "core/history.h"

#include <algorithm>

#include "core/error.h"

namespace lostwax {
namespace {

constexpr size_t kVersionOverhead = 256;

size_t cost(View key, const Value& value) {
  return kVersionOverhead + key.size() + (value ? value->size() : 0);
}

// What the key held at `moment`, or null if it still does.
const Value* value_at(const std::map<Moment, Value>& versions, Moment moment) {
  const auto version = versions.upper_bound(moment);
  return version == versions.end() ? nullptr : &version->second;
}

template <typename Keys>
void rewind_key(const Keys& keys, Moment moment, View key, Value& value) {
  const auto versions = keys.find(key);
  if (versions == keys.end()) return;
  if (const Value* earlier = value_at(versions->second, moment)) value = *earlier;
}

}  // namespace

History::Snapshot::Snapshot(History& history) : history_(history) {
  const Lock lock(history.mutex_);
  place_ = history.snapshots_.insert(history.snapshots_.end(), history.now_);
}

History::Snapshot::~Snapshot() {
  const Lock lock(history_.mutex_);
  history_.snapshots_.erase(place_);
  history_.trim();
}

Moment History::tick() {
  const Lock lock(mutex_);
  return ++now_;
}

size_t History::bytes() const {
  const Lock lock(mutex_);
  return bytes_;
}

void History::record(const WriteSet& writes, const std::function<void()>& send) {
  Lock lock(mutex_);
  const uint64_t ticket = ++announced_;
  sending_.emplace(ticket, &writes);
  lock.unlock();

  const auto end = [&] {
    if (!lock) lock.lock();
    sending_.erase(ticket);
    ended_.notify_all();
  };
  // Whether the before-images are right is not known, so no older snapshot may read these spaces.
  const auto spoil = [&] {
    ++now_;
    for (const auto& [space, changed] : writes.spaces()) pasts_[space].horizon = now_;
  };
  try {
    send();
    lock.lock();
    ++now_;
    if (!snapshots_.empty()) keep(writes);
    end();
  } catch (const Error& error) {
    end();
    if (error.fault == Fault::InDoubt) spoil();
    throw;
  } catch (...) {
    end();
    spoil();
    throw;
  }
}

void History::keep(const WriteSet& writes) {
  for (const auto& [space, changed] : writes.spaces()) {
    for (const auto& [key, write] : changed) {
      const auto versions = pasts_[space].keys.try_emplace(key).first;
      versions->second.emplace(now_, write.before);
      ages_.push_back({now_, space, versions});
      bytes_ += cost(key, write.before);
      if (bytes_ > most_bytes_) trim();
    }
  }
}

void History::trim() {
  if (snapshots_.empty()) {
    pasts_.clear();
    ages_.clear();
    bytes_ = 0;
  }
  for (; !ages_.empty(); ages_.pop_front()) {
    const auto [moment, space, key] = ages_.front();
    if (moment > *snapshots_.begin() && bytes_ <= most_bytes_) return;
    Past& past = pasts_.at(space);
    past.horizon = std::max(past.horizon, moment);
    Versions& versions = key->second;
    bytes_ -= cost(key->first, versions.begin()->second);
    versions.erase(versions.begin());
    if (versions.empty()) past.keys.erase(key);
  }
}

// A commit under way may yet fail, as when a key that it takes to be free is not. So a reader does
// not use its before-images, but waits for its end. Those announced later came after the fetch.
void History::await(Lock& lock, const Caller& caller,
                    const std::function<bool(const WriteSet&)>& matters) {
  const uint64_t last = announced_;
  const auto is_blocked = [&] {
    return std::any_of(sending_.begin(), sending_.upper_bound(last),
                       [&](const auto& commit) { return matters(*commit.second); });
  };
  while (is_blocked()) {
    if (caller.is_killed()) throw Error(Fault::Killed);
    ended_.wait_for(lock, kKillPoll);
  }
}

void History::await(const Caller& caller, Space space, const Range& range) {
  Lock lock(mutex_);
  await(lock, caller,
        [&](const WriteSet& writes) { return writes.first(space, range, Direction::Forward); });
}

const History::Keys& History::keys_since(Moment moment, Space space) const {
  static const Keys none;
  const auto past = pasts_.find(space);
  if (past == pasts_.end()) return none;
  if (moment < past->second.horizon) {
    throw Error(Fault::SnapshotTooOld,
                "the snapshot is too old for this table. Restart the transaction, or raise "
                "lostwax_history_bytes");
  }
  return past->second.keys;
}

void History::rewind(const Caller& caller, const Snapshot& snapshot, Place place, Value& fetched) {
  Lock lock(mutex_);
  await(lock, caller, [&](const WriteSet& writes) { return writes.find(place.space, place.key); });
  rewind_key(keys_since(snapshot.moment(), place.space), snapshot.moment(), place.key, fetched);
}

void History::rewind(const Caller& caller, const Snapshot& snapshot, const Scan& scan,
                     const Range& covered, std::vector<Entry>& fetched) {
  Lock lock(mutex_);
  await(lock, caller, [&](const WriteSet& writes) {
    if (writes.first(scan.space, covered, Direction::Forward)) return true;
    return scan.rows && std::any_of(fetched.begin(), fetched.end(), [&](const Entry& entry) {
             return writes.find(*scan.rows, entry.value.view());
           });
  });

  const Moment moment = snapshot.moment();
  const bool is_backward = scan.direction == Direction::Backward;
  const Keys& keys = keys_since(moment, scan.space);
  auto key = keys.lower_bound(covered.lower);
  if (key != keys.end() && covered.ends_above(key->first)) {
    if (is_backward) std::reverse(fetched.begin(), fetched.end());
    std::vector<Entry> merged;
    auto entry = fetched.begin();
    for (; key != keys.end() && covered.ends_above(key->first); ++key) {
      const Value* earlier = value_at(key->second, moment);
      if (!earlier) continue;
      for (; entry != fetched.end() && entry->key.view() <= key->first; ++entry) {
        if (entry->key.view() != key->first) merged.push_back(std::move(*entry));
      }
      // An index entry changes only together with its row, which the loop below so finds.
      if (*earlier) merged.push_back({Bytes::copy(key->first), **earlier});
    }
    std::move(entry, fetched.end(), std::back_inserter(merged));
    fetched = std::move(merged);
    if (is_backward) std::reverse(fetched.begin(), fetched.end());
  }
  if (!scan.rows) return;
  const Keys& rows = keys_since(moment, *scan.rows);
  for (Entry& entry : fetched) rewind_key(rows, moment, entry.value.view(), entry.row);
}

void History::check(const Snapshot& snapshot, Space space) const {
  const Lock lock(mutex_);
  keys_since(snapshot.moment(), space);
}

bool History::has_changed(const Snapshot& snapshot, Space space, const Range& range) const {
  const Lock lock(mutex_);
  const auto past = pasts_.find(space);
  if (past == pasts_.end()) return false;
  if (snapshot.moment() < past->second.horizon) return true;
  const Keys& keys = past->second.keys;
  for (auto key = keys.lower_bound(range.lower); key != keys.end() && range.ends_above(key->first);
       ++key) {
    if (value_at(key->second, snapshot.moment())) return true;
  }
  return false;
}

}  // namespace lostwax
