// SPDX-License-Identifier: GPL-2.0-only
#include "core/cursor.h"

#include <algorithm>

#include "core/error.h"

namespace lostwax {
namespace {

struct ReadAhead {
  uint32_t entries;
  uint32_t bytes;
};

constexpr ReadAhead kFew{8, 32 << 10};
constexpr ReadAhead kMany{256, 256 << 10};
constexpr ReadAhead kMost{32768, 4 << 20};
constexpr uint32_t kGrowth = 8;

void set(Scan& scan, ReadAhead ahead) {
  scan.most_entries = std::min(ahead.entries, kMost.entries);
  scan.most_bytes = std::min(ahead.bytes, kMost.bytes);
}

}  // namespace

Cursor::Cursor(Transaction& transaction, const Table& table, Slot slot, Range range,
               Direction direction, Access access, Appetite appetite)
    : transaction_(transaction),
      database_(transaction.database_),
      table_(table),
      access_(access),
      remaining_(range),
      scan_{table.space(slot), std::move(range), direction} {
  if (slot != kRows) scan_.rows = table.space(kRows);
  set(scan_, appetite == Appetite::Few ? kFew : kMany);
  if (!access.mode) snapshot_ = transaction.snapshot_of(table);
  batch_.has_more = true;
}

std::optional<Found> Cursor::next() {
  while (!remaining_.is_empty()) {
    std::optional<Candidate> candidate = peek();
    const Lock outcome = access_.mode ? lock(candidate) : Lock::Held;
    if (outcome == Lock::Outdated) {
      start_over();
      continue;
    }
    if (!candidate) break;

    const View key = candidate->entry.key.view();
    remaining_.pass(key, scan_.direction);
    if (at_ < batch_.entries.size() && batch_.entries[at_].key.view() == key) ++at_;
    if (outcome == Lock::Skipped) continue;
    if (std::optional<Found> found = resolve(std::move(*candidate))) return found;
  }
  remaining_ = Range::none();
  return std::nullopt;
}

std::optional<Cursor::Candidate> Cursor::peek() {
  while (at_ == batch_.entries.size() && batch_.has_more) fetch();
  const Entry* stored = at_ < batch_.entries.size() ? &batch_.entries[at_] : nullptr;
  if (const auto* own = transaction_.writes_.first(scan_.space, remaining_, scan_.direction)) {
    const auto& [key, write] = *own;
    const int order = stored ? View(key).compare(stored->key.view()) : 0;
    if (scan_.direction == Direction::Forward ? order <= 0 : order >= 0) {
      return Candidate{{Bytes::copy(key), write.after.value_or(Bytes())}, true, !write.after};
    }
  }
  if (!stored) return std::nullopt;
  return Candidate{*stored, false, false};
}

void Cursor::fetch() {
  if (access_.mode) snapshot_ = std::make_shared<History::Snapshot>(database_.history);
  Batch batch = database_.store.scan(transaction_.caller_, scan_);
  const Bytes last = batch.has_more ? batch.entries.back().key : Bytes();
  const Range covered =
      batch.has_more ? scan_.range.through(last.view(), scan_.direction) : scan_.range;
  try {
    database_.history.rewind(transaction_.caller_, *snapshot_, scan_, covered, batch.entries);
  } catch (const Error& error) {
    // A locking cursor is bound to no snapshot, and fetches again under a new one.
    if (error.fault == Fault::SnapshotTooOld && access_.mode) return;
    throw;
  }
  if (batch.has_more) scan_.range.pass(last.view(), scan_.direction);
  set(scan_, {scan_.most_entries * kGrowth, scan_.most_bytes * kGrowth});
  batch_ = std::move(batch);
  at_ = 0;
}

void Cursor::start_over() {
  scan_.range = remaining_;
  set(scan_, kFew);
  batch_ = {{}, true};
  at_ = 0;
}

// Locks the way to the candidate, or to the end. Only a commit between the fetch and the lock can
// have spoiled what was read ahead, and the history tells of that without a crossing.
Cursor::Lock Cursor::lock(const std::optional<Candidate>& candidate) {
  const History& history = database_.history;
  const bool is_row = candidate && !candidate->is_deleted;
  // The row comes first, as it does for a writer.
  if (is_row && (scan_.rows || !access_.locks_gaps)) {
    const View key = primary_key(candidate->entry);
    if (transaction_.lock_row(table_, key, access_) == Locks::Outcome::Refused) {
      return Lock::Skipped;
    }
    if (history.has_changed(*snapshot_, table_.space(kRows), Range::point(key))) {
      return Lock::Outdated;
    }
  }
  if (!access_.locks_gaps) return Lock::Held;
  const Range way =
      candidate ? remaining_.through(candidate->entry.key.view(), scan_.direction) : remaining_;
  transaction_.lock({scan_.space, way, *access_.mode});
  return history.has_changed(*snapshot_, scan_.space, way) ? Lock::Outdated : Lock::Held;
}

std::optional<Found> Cursor::resolve(Candidate&& candidate) const {
  Entry& entry = candidate.entry;
  if (candidate.is_deleted) return std::nullopt;
  if (!scan_.rows) return Found{entry.key, entry.key, std::move(entry.value)};

  if (const Write* own = transaction_.writes_.find(*scan_.rows, entry.value.view())) {
    const bool is_stale = !candidate.is_own && !access_.mode && !table_.is_temporary &&
                          transaction_.has_outrun_snapshot(table_, entry.value.view());
    // Every row looks so to a snapshot that has lost its history since the fetch.
    if (is_stale) database_.history.check(*snapshot_, *scan_.rows);
    if (is_stale || !own->after) return std::nullopt;
    entry.row = own->after;
  }
  if (!entry.row) throw Error(Fault::Corrupt);
  return Found{std::move(entry.key), std::move(entry.value), std::move(*entry.row)};
}

}  // namespace lostwax
