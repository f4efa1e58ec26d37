// SPDX-License-Identifier: GPL-2.0-only
// The end of a transaction.
#include <algorithm>

#include "core/error.h"
#include "core/transaction.h"

namespace lostwax {
namespace {

// The size of the pieces in which a new table is filled.
constexpr size_t kSpillBytes = 8 << 20;

// A table's record that travels with a commit. The lock keeps such commits in order.
struct Recording {
  Table& table;
  std::unique_lock<std::mutex> lock;
  uint64_t counter;
  std::string record;
};

bool is_same(const Value& one, const Value& other) {
  return one && other ? one->view() == other->view() : !one && !other;
}

}  // namespace

void Transaction::send() {
  std::set<std::pair<Space, View>> unchecked;
  for (const Unchecked& key : unchecked_) unchecked.emplace(key.space, key.key);

  std::vector<Change> changes;
  for (const auto& [space, writes] : writes_.spaces()) {
    tables_.at(space / kMostSlots).table->raise_ceiling(space % kMostSlots, writes.rbegin()->first);
    for (const auto& [key, write] : writes) {
      if (is_same(write.before, write.after)) continue;
      if (write.after) {
        const Change::Kind kind = unchecked.count({space, key}) ? Change::Insert : Change::Put;
        changes.push_back({kind, space, key, write.after->view()});
      } else {
        changes.push_back({Change::Delete, space, key});
      }
    }
  }

  std::vector<Recording> recordings;
  for (const auto& [id, written] : tables_) {
    Table& table = *written.table;
    if (!written.records_counter || table.counter.next() <= table.recorded_counter) continue;
    std::unique_lock lock(table.recording);
    const uint64_t counter = table.counter.next();
    recordings.push_back({table, std::move(lock), counter, Catalog::record(table, counter)});
  }
  for (const Recording& recording : recordings) {
    changes.push_back({Change::Put, Catalog::kSpace, recording.table.name, recording.record});
  }

  if (changes.empty()) return;
  database_.store.commit(caller_, changes);
  for (const Recording& recording : recordings)
    recording.table.recorded_counter = recording.counter;
  for (const auto& [id, written] : tables_) {
    written.table->rows += writes_.growth(written.table->space(kRows));
  }
}

// The store names the first duplicate in key order, and SQL wants the first in row order.
std::optional<Duplicate> Transaction::explain_duplicate() {
  if (unchecked_.size() == 1) return unchecked_.front().duplicate;
  if (auto duplicate = find_duplicate()) return duplicate;
  throw Error(Fault::Module, "the tables module refused a key that it does not have");
}

std::optional<Duplicate> Transaction::commit() {
  struct End {
    Transaction& transaction;
    ~End() { transaction.roll_back(); }
  } const end{*this};

  // Our own snapshot would make the history keep these writes.
  end_snapshot();
  if (writes_.spaces().empty()) return std::nullopt;
  try {
    database_.history.record(writes_, [this] { send(); });
  } catch (const Error& error) {
    if (error.fault != Fault::Duplicate) throw;
    return explain_duplicate();
  }
  return std::nullopt;
}

std::optional<Duplicate> Transaction::spill(Table& table, bool is_last) {
  const size_t enough = is_last ? 0 : std::min(kSpillBytes, caller_.transaction_bytes() / 4);
  if (writes_.bytes() < enough || tables_.size() != 1 || !tables_.count(table.id)) {
    return std::nullopt;
  }
  try {
    send();
  } catch (const Error& error) {
    if (error.fault != Fault::Duplicate) throw;
    return explain_duplicate();
  }
  table.born = database_.history.tick();
  roll_back(0);
  last_row_lock_.reset();
  for (Slot slot = 0; slot < table.slots; ++slot) {
    database_.locks.release_space(owner_, table.space(slot));
  }
  return std::nullopt;
}

void Transaction::roll_back(WriteSet::Mark mark) {
  writes_.roll_back(mark);
  unchecked_.clear();
}

void Transaction::roll_back() {
  database_.locks.release_all(owner_);
  last_row_lock_.reset();
  end_snapshot();
  writes_ = {};
  tables_.clear();
  unchecked_ = decltype(unchecked_)();
}

}  // namespace lostwax
