// SPDX-License-Identifier: GPL-2.0-only
// A transaction's reads and writes. Its end is in commit.cc.
#include "core/transaction.h"

#include "core/error.h"

namespace lostwax {
namespace {

bool keeps_key(const Row* old, const Row* row, Slot slot) {
  return old && row && old->keys[slot].bytes == row->keys[slot].bytes;
}

void check_limits(const Row& row) {
  if (row.bytes.size() > kMostValueBytes) {
    throw Error(Fault::TooBig, "a row may have up to 64 MiB. Split it");
  }
  for (const IndexKey& key : row.keys) {
    // One byte is left for the bounds of ranges.
    if (key.bytes.size() >= kMostKeyBytes) {
      throw Error(Fault::TooBig, "a key's collation weights may take 64 KiB. Index a prefix");
    }
  }
}

}  // namespace

void Transaction::begin_snapshot() {
  if (!snapshot_) snapshot_ = std::make_shared<History::Snapshot>(database_.history);
}

std::shared_ptr<const History::Snapshot> Transaction::snapshot_of(const Table& table) {
  // A temporary table is this session's alone, and may well be younger than its snapshot.
  if (table.is_temporary) return std::make_shared<History::Snapshot>(database_.history);
  begin_snapshot();
  if (table.born > snapshot_->moment()) throw Error(Fault::TableChanged);
  return snapshot_;
}

void Transaction::check_size(size_t more) const {
  const size_t most = caller_.transaction_bytes();
  if (writes_.bytes() + owner_.bytes() + more > most) {
    throw Error(Fault::TooBig, "the transaction needs more than lostwax_transaction_bytes (" +
                                   std::to_string(most) + "). Commit in parts, or raise that");
  }
}

Locks::Outcome Transaction::lock(Locks::Wish wish, bool may_wait) {
  last_row_lock_.reset();
  check_size(0);
  return may_wait ? database_.locks.acquire(caller_, owner_, wish)
                  : database_.locks.try_acquire(owner_, wish);
}

Locks::Outcome Transaction::lock_row(const Table& table, View key, Access access) {
  Locks::Wish wish{table.space(kRows), Range::point(key), *access.mode};
  const Locks::Outcome outcome = lock(wish, !access.skips_locked);
  if (outcome == Locks::Outcome::Won && !access.locks_gaps) last_row_lock_ = std::move(wish);
  return outcome;
}

void Transaction::unlock_last_row(const Table& table) {
  if (!last_row_lock_ || last_row_lock_->space != table.space(kRows)) return;
  database_.locks.release(owner_, *last_row_lock_);
  last_row_lock_.reset();
}

Value Transaction::get(const Table& table, View key, Access access, const Bytes* seen) {
  const Place place{table.space(kRows), key};
  const Locks::Outcome outcome = access.mode ? lock_row(table, key, access) : Locks::Outcome::Had;
  if (outcome == Locks::Outcome::Refused) return std::nullopt;
  const auto snapshot = access.mode ? nullptr : snapshot_of(table);
  if (const Write* own = writes_.find(place.space, key)) return own->after;
  if (seen && outcome == Locks::Outcome::Had) return *seen;

  Value row = database_.store.get(caller_, place);
  if (snapshot) {
    database_.history.rewind(caller_, *snapshot, place, row);
  } else if (!row) {
    unlock_last_row(table);
  }
  return row;
}

std::optional<uint64_t> Transaction::count(const Table& table) {
  const Space space = table.space(kRows);
  const auto snapshot = snapshot_of(table);
  const uint64_t committed = database_.store.size(caller_, space);
  database_.history.await(caller_, space, {});
  if (database_.history.has_changed(*snapshot, space, {})) return std::nullopt;
  return committed + writes_.growth(space);
}

bool Transaction::has_outrun_snapshot(const Table& table, View key) const {
  return snapshot_ &&
         database_.history.has_changed(*snapshot_, table.space(kRows), Range::point(key));
}

std::optional<Duplicate> Transaction::insert(const std::shared_ptr<Table>& table, const Row& row,
                                             Check check, size_t tag) {
  return write(table, nullptr, &row, check, tag);
}

std::optional<Duplicate> Transaction::update(const std::shared_ptr<Table>& table, const Row& old,
                                             const Row& row) {
  return write(table, &old, &row, Check::Now, 0);
}

void Transaction::remove(const std::shared_ptr<Table>& table, const Row& old) {
  write(table, &old, nullptr, Check::Now, 0);
}

std::optional<Duplicate> Transaction::write(const std::shared_ptr<Table>& table, const Row* old,
                                            const Row* row, Check check, size_t tag) {
  if (row) check_limits(*row);
  check_size(row ? row->bytes.size() : 0);

  // If the snapshot has other index entries for this row, a Cursor passes them over, and so must
  // find all of the right ones among the writes.
  const bool writes_all = !keeps_key(old, row, kRows) ||
                          (table->slots > 1 && has_outrun_snapshot(*table, old->keys[kRows].bytes));
  const auto is_touched = [&](Slot slot) {
    return slot == kRows || writes_all || !keeps_key(old, row, slot);
  };
  for (Slot slot = 0; slot < table->slots; ++slot) {
    for (const Row* side : {old, row}) {
      if (!side || !is_touched(slot)) continue;
      lock({table->space(slot), Range::point(side->keys[slot].bytes), LockMode::Exclusive});
    }
  }
  if (row) {
    if (auto duplicate = claim(*table, old, *row, check, tag)) return duplicate;
  }

  tables_.try_emplace(table->id, Written{table});
  const auto value = [](const Row& side, Slot slot) {
    return slot == kRows ? side.bytes : Bytes::copy(side.keys[kRows].bytes);
  };
  for (Slot slot = 0; slot < table->slots; ++slot) {
    if (!is_touched(slot)) continue;
    const Space space = table->space(slot);
    if (keeps_key(old, row, slot)) {
      writes_.put(space, row->keys[slot].bytes, {value(*old, slot), value(*row, slot)});
      continue;
    }
    if (old) writes_.put(space, old->keys[slot].bytes, {value(*old, slot), std::nullopt});
    if (row) writes_.put(space, row->keys[slot].bytes, {std::nullopt, value(*row, slot)});
  }
  return std::nullopt;
}

// Makes sure that the row's new unique keys are free, now or later.
std::optional<Duplicate> Transaction::claim(Table& table, const Row* old, const Row& row,
                                            Check check, size_t tag) {
  const bool is_now = check == Check::Now;
  for (Slot slot = 0; slot < table.slots; ++slot) {
    const IndexKey& key = row.keys[slot];
    if (!key.is_unique || keeps_key(old, &row, slot)) continue;
    const Duplicate duplicate{slot, row.bytes, tag};
    if (const Write* own = writes_.find(table.space(slot), key.bytes)) {
      // An earlier row or key may be a duplicate too, and is then the one to report.
      if (own->after) return find_duplicate().value_or(duplicate);
    } else if (!table.is_above_all(caller_, database_.store, slot, key.bytes, is_now)) {
      unchecked_.push_back({table.space(slot), key.bytes, duplicate});
    }
  }
  return is_now ? find_duplicate() : std::nullopt;
}

std::optional<Duplicate> Transaction::find_duplicate() {
  std::vector<Place> places;
  for (const Unchecked& key : unchecked_) places.push_back({key.space, key.key});
  const std::optional<size_t> taken = database_.store.find_taken(caller_, places);
  std::optional<Duplicate> duplicate;
  if (taken) duplicate = unchecked_[*taken].duplicate;
  unchecked_.clear();
  return duplicate;
}

void Transaction::record_counter(const std::shared_ptr<Table>& table) {
  tables_.try_emplace(table->id, Written{table}).first->second.records_counter = true;
}

void Transaction::forget(const Table& table) {
  if (tables_.erase(table.id) == 0) return;
  for (Slot slot = 0; slot < table.slots; ++slot) writes_.forget(table.space(slot));
}

}  // namespace lostwax
