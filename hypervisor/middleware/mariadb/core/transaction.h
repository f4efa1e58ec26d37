// SPDX-License-Identifier: GPL-2.0-only
// One session's transactions, one after another. Their writes stay in memory until the commit.
#pragma once

#include "core/database.h"
#include "core/write_set.h"

namespace lostwax {

// How a statement reads a table.
struct Access {
  // With a mode it locks, and sees the latest commits; without, it sees its snapshot.
  std::optional<LockMode> mode;
  // Whether the gaps between the rows are locked too, against inserts.
  bool locks_gaps = true;
  bool skips_locked = false;
};

struct IndexKey {
  std::string bytes;
  // Whether another row could have it. If not, it ends with the primary key, or is generated.
  bool is_unique;
};

struct Row {
  // By slot.
  std::vector<IndexKey> keys;
  Bytes bytes;
};

// When an insert learns that a committed row has one of its unique keys.
enum class Check {
  Now,
  // At find_duplicate() or at the commit, which takes no crossing of its own. Until then the
  // statement must not read the table.
  Later,
};

struct Duplicate {
  Slot slot;
  Bytes row;
  // What insert() was given with the row.
  size_t tag;
};

class Transaction {
 public:
  Transaction(Database& database, const Caller& caller) : database_(database), caller_(caller) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() { roll_back(); }

  // Reading
  void begin_snapshot();
  void end_snapshot() { snapshot_.reset(); }
  // `seen` is the row as this statement has read it before, which saves the crossing.
  Value get(const Table&, View key, Access, const Bytes* seen = nullptr);
  // None if the rows have to be counted one by one.
  std::optional<uint64_t> count(const Table&);
  // Gives up the lock that the last read won for its row, if nothing has been locked since.
  void unlock_last_row(const Table&);
  // Whether it holds nothing but its snapshot.
  bool has_only_read() const { return tables_.empty() && owner_.bytes() == 0; }

  // Writing. A row that turns out to be a duplicate changes nothing. `old` has been read under
  // lock.
  std::optional<Duplicate> insert(const std::shared_ptr<Table>&, const Row&, Check, size_t tag = 0);
  std::optional<Duplicate> update(const std::shared_ptr<Table>&, const Row& old, const Row&);
  void remove(const std::shared_ptr<Table>&, const Row& old);
  // Makes the checks that were put off. After a duplicate the statement must be rolled back.
  std::optional<Duplicate> find_duplicate();
  // Says that the table may lose its highest AUTO_INCREMENT value, so the commit records the
  // counter.
  void record_counter(const std::shared_ptr<Table>&);
  // Commits what has been written to a new table that nobody else can see, if that is much or its
  // last, and the transaction has written nothing else.
  std::optional<Duplicate> spill(Table&, bool is_last = false);
  // Forgets the writes to a temporary table that has been dropped.
  void forget(const Table&);

  // Ending. Whatever its outcome, a commit ends the transaction.
  WriteSet::Mark mark() const { return writes_.mark(); }
  void roll_back(WriteSet::Mark);
  void roll_back();
  std::optional<Duplicate> commit();

 private:
  friend class Cursor;

  struct Written {
    std::shared_ptr<Table> table;
    bool records_counter = false;
  };
  struct Unchecked {
    Space space;
    std::string key;
    Duplicate duplicate;
  };

  std::shared_ptr<const History::Snapshot> snapshot_of(const Table&);
  Locks::Outcome lock(Locks::Wish, bool may_wait = true);
  Locks::Outcome lock_row(const Table&, View key, Access);
  // Whether the snapshot's index entries for the row may differ from the committed ones.
  bool has_outrun_snapshot(const Table&, View key) const;
  std::optional<Duplicate> write(const std::shared_ptr<Table>&, const Row* old, const Row*, Check,
                                 size_t tag);
  std::optional<Duplicate> claim(Table&, const Row* old, const Row&, Check, size_t tag);
  void check_size(size_t more) const;
  void send();
  std::optional<Duplicate> explain_duplicate();

  Database& database_;
  const Caller& caller_;
  Locks::Owner owner_;
  std::optional<Locks::Wish> last_row_lock_;
  std::shared_ptr<const History::Snapshot> snapshot_;
  WriteSet writes_;
  std::map<uint64_t, Written> tables_;
  // In the order of the statement's rows.
  std::vector<Unchecked> unchecked_;
};

}  // namespace lostwax
