// SPDX-License-Identifier: GPL-2.0-only
// A client's connection: ties the server's statements and transactions to the core's.
#pragma once

#include "core/transaction.h"
#include "plugin/server.h"

namespace lostwax {

class Handler;

// Whether a module that is away is waited for.
enum class Patience { Full, None };

class ThreadCaller final : public Caller {
 public:
  explicit ThreadCaller(THD* thd, Patience patience = Patience::Full)
      : thd_(thd), patience_(patience) {}

  bool is_killed() const override;
  Clock::duration lock_patience() const override;
  Clock::duration module_patience() const override;
  bool needs_module() const override;
  size_t transaction_bytes() const override;

 private:
  THD* const thd_;
  const Patience patience_;
};

class Session {
 public:
  static Session& of(THD*);
  static Session* find(THD*);
  static void close(THD*);

  // Enlists the engine in the statement, and says how that reads a table that it locks so.
  Access join(thr_lock_type);
  void begin_with_snapshot();
  // Whether the end of this statement is the end of its transaction.
  bool is_autocommit() const;
  // The server renames a table's definition after the engine has renamed its rows, and does not
  // wait for the disk. If the power then failed, the rows would have a name that nobody knows.
  void sync_folder_at_end(const char* table);

  // These end the statement, or with `all` the transaction.
  int commit(bool all);
  void roll_back(bool all);
  void roll_back_to(WriteSet::Mark savepoint);

 private:
  explicit Session(THD*);
  ~Session() { sync_folders(); }

  void sync_folders();
  void end_statement();
  int commit_transaction();

  THD* const thd_;
  const ThreadCaller caller_;
  WriteSet::Mark statement_start_ = 0;
  std::set<std::string> unsynced_folders_;

 public:
  Transaction transaction;
  // The table whose INSERT has left its duplicates for the commit to find.
  Handler* unchecked_table = nullptr;
  // The last one written, for the message when the commit finds the quota full.
  std::string written_table;
};

}  // namespace lostwax
