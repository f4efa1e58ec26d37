// SPDX-License-Identifier: GPL-2.0-only
#include "plugin/session.h"

#include "plugin/engine.h"
#include "plugin/errors.h"
#include "plugin/handler.h"
#include "plugin/settings.h"

namespace lostwax {
namespace {

// What such a statement writes depends on what it reads, so InnoDB too locks its sources.
bool changes_rows(const THD* thd) {
  switch (thd->lex->sql_command) {
    case SQLCOM_CREATE_TABLE:
    case SQLCOM_DELETE:
    case SQLCOM_DELETE_MULTI:
    case SQLCOM_INSERT:
    case SQLCOM_INSERT_SELECT:
    case SQLCOM_LOAD:
    case SQLCOM_REPLACE:
    case SQLCOM_REPLACE_SELECT:
    case SQLCOM_UPDATE:
    case SQLCOM_UPDATE_MULTI:
      return true;
    default:
      return false;
  }
}

}  // namespace

bool ThreadCaller::is_killed() const { return thd_ && thd_kill_level(thd_) == THD_ABORT_ASAP; }

Clock::duration ThreadCaller::lock_patience() const {
  // NOWAIT and WAIT set only the server's own time-out, and InnoDB's.
  return std::chrono::seconds(
      std::min<ulong>(settings::lock_wait_timeout(thd_), thd_->variables.lock_wait_timeout));
}

Clock::duration ThreadCaller::module_patience() const {
  return std::chrono::seconds(patience_ == Patience::Full ? settings::retry_seconds : 0);
}

// At its start the server finishes or undoes the DDL that a crash has cut short. It tries once, and
// moves the definitions whether or not the rows have followed.
bool ThreadCaller::needs_module() const { return !mysqld_server_started; }

size_t ThreadCaller::transaction_bytes() const { return settings::transaction_bytes; }

Session::Session(THD* thd) : thd_(thd), caller_(thd), transaction(engine->database, caller_) {}

Session* Session::find(THD* thd) {
  return thd ? static_cast<Session*>(thd_get_ha_data(thd, engine->hton)) : nullptr;
}

Session& Session::of(THD* thd) {
  if (Session* session = find(thd)) return *session;
  auto* session = new Session(thd);
  thd_set_ha_data(thd, engine->hton, session);
  return *session;
}

// The server clears its pointer.
void Session::close(THD* thd) { delete find(thd); }

bool Session::is_autocommit() const { return !thd_->in_multi_stmt_transaction_mode(); }

Access Session::join(thr_lock_type lock) {
  trans_register_ha(thd_, false, engine->hton, 0);
  if (!is_autocommit()) trans_register_ha(thd_, true, engine->hton, 0);

  const bool is_repeatable = thd_->tx_isolation >= ISO_REPEATABLE_READ;
  Access access;
  access.skips_locked = lock == TL_READ_SKIP_LOCKED || lock == TL_WRITE_SKIP_LOCKED;
  access.locks_gaps = is_repeatable && !access.skips_locked;
  if (lock >= TL_FIRST_WRITE) {
    access.mode = LockMode::Exclusive;
  } else if (lock == TL_READ_WITH_SHARED_LOCKS || access.skips_locked ||
             (is_repeatable && changes_rows(thd_)) ||
             (thd_->tx_isolation == ISO_SERIALIZABLE && !is_autocommit())) {
    access.mode = LockMode::Shared;
  }
  return access;
}

void Session::begin_with_snapshot() {
  trans_register_ha(thd_, true, engine->hton, 0);
  if (thd_->tx_isolation >= ISO_REPEATABLE_READ) transaction.begin_snapshot();
}

void Session::sync_folder_at_end(const char* table) {
  trans_register_ha(thd_, false, engine->hton, 0);
  unsynced_folders_.emplace(table, dirname_length(table));
}

void Session::sync_folders() {
  for (const std::string& folder : unsynced_folders_) my_sync_dir(folder.c_str(), MYF(0));
  unsynced_folders_.clear();
}

void Session::end_statement() {
  sync_folders();
  statement_start_ = transaction.mark();
  unchecked_table = nullptr;
  if (thd_->tx_isolation < ISO_REPEATABLE_READ) transaction.end_snapshot();
}

int Session::commit(bool all) {
  const int error = all || is_autocommit() ? commit_transaction() : 0;
  end_statement();
  return error;
}

// The client gets the first error that is raised, so ours go before the server's "during COMMIT".
int Session::commit_transaction() {
  const int error = guard([&] {
    const std::optional<Duplicate> duplicate = transaction.commit();
    if (!duplicate) return 0;
    if (!unchecked_table) return HA_ERR_FOUND_DUPP_KEY;
    // It is the INSERT that has failed, and with that the commit has nothing to do.
    unchecked_table->print_error(unchecked_table->show_duplicate(*duplicate), MYF(0));
    return 0;
  });
  if (error == HA_ERR_RECORD_FILE_FULL)
    my_error(ER_RECORD_FILE_FULL, MYF(0), written_table.c_str());
  return raise_text(error);
}

void Session::roll_back(bool all) {
  if (all || is_autocommit()) {
    transaction.roll_back();
  } else {
    transaction.roll_back(statement_start_);
  }
  end_statement();
}

void Session::roll_back_to(WriteSet::Mark savepoint) {
  transaction.roll_back(savepoint);
  statement_start_ = std::min(statement_start_, savepoint);
}

}  // namespace lostwax
