// SPDX-License-Identifier: GPL-2.0-only
// A walk over one index as a transaction sees it: the store, read ahead and rewound to a snapshot,
// merged with the transaction's own writes.
#pragma once

#include "core/transaction.h"

namespace lostwax {

struct Found {
  // In the index that is walked.
  Bytes key;
  Bytes primary_key;
  Bytes row;
};

class Cursor {
 public:
  // How much of the range the statement is likely to read. That sets only the first read-ahead.
  enum class Appetite { Few, Many };

  Cursor(Transaction&, const Table&, Slot, Range, Direction, Access, Appetite);

  std::optional<Found> next();

 private:
  struct Candidate {
    Entry entry;
    bool is_own;
    bool is_deleted;
  };
  enum class Lock { Held, Skipped, Outdated };

  std::optional<Candidate> peek();
  void fetch();
  void start_over();
  Lock lock(const std::optional<Candidate>&);
  std::optional<Found> resolve(Candidate&&) const;
  View primary_key(const Entry& entry) const {
    return (scan_.rows ? entry.value : entry.key).view();
  }

  Transaction& transaction_;
  Database& database_;
  const Table& table_;
  const Access access_;
  // What is yet to be returned, and in `scan_` what is yet to be fetched.
  Range remaining_;
  Scan scan_;
  // The state that `batch_` shows. A locking cursor takes a new one with each fetch.
  std::shared_ptr<const History::Snapshot> snapshot_;
  Batch batch_;
  size_t at_ = 0;
};

}  // namespace lostwax
