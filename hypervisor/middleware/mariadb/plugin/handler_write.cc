// SPDX-License-Identifier: GPL-2.0-only
// Inserts, updates and deletes, and AUTO_INCREMENT.
#include "core/error.h"
#include "core/ordered.h"
#include "plugin/errors.h"
#include "plugin/handler.h"

namespace lostwax {
namespace {

// As with InnoDB, these use up the AUTO_INCREMENT value even of a row that is a duplicate.
bool counts_duplicates(const THD* thd) {
  switch (thd->lex->sql_command) {
    case SQLCOM_INSERT_SELECT:
    case SQLCOM_REPLACE:
    case SQLCOM_REPLACE_SELECT:
      return true;
    case SQLCOM_LOAD:
      return thd->lex->ignore || thd->lex->duplicates != DUP_ERROR;
    default:
      return false;
  }
}

}  // namespace

IndexKey Handler::key_of(Slot slot, const uchar* record, View primary_key) const {
  if (slot == kRows && !has_primary_key()) return {std::string(primary_key), false};
  const KeyCodec& codec = keys_[index_of(slot)];
  IndexKey key{codec.encode_record(record), codec.is_unique_in(record)};
  if (!key.is_unique) key.bytes += primary_key;
  return key;
}

Row Handler::row_of(const uchar* record, View hidden_key, Bytes bytes) const {
  Row row{{}, std::move(bytes)};
  row.keys.reserve(stored_->slots);
  row.keys.push_back(key_of(kRows, record, hidden_key));
  for (Slot slot = kRows + 1; slot < stored_->slots; ++slot) {
    row.keys.push_back(key_of(slot, record, row.keys[kRows].bytes));
  }
  return row;
}

// The server changes the row that it has just read, as a rule, and then no crossing is needed.
Row Handler::old_row(const uchar* record) {
  Row row = row_of(record, current_ ? current_->primary_key.view() : "", {});
  const View key = row.keys[kRows].bytes;
  const bool is_current = access_.mode && current_ && current_->primary_key.view() == key;
  const Value bytes =
      is_current ? current_->row : session().transaction.get(*stored_, key, {LockMode::Exclusive});
  if (!bytes) throw Error(Fault::Corrupt);
  row.bytes = *bytes;
  return row;
}

Transaction& Handler::writer() {
  Session& session = this->session();
  session.written_table.assign(table->alias.ptr(), table->alias.length());
  return session.transaction;
}

int Handler::extra(ha_extra_function hint) {
  if (hint == HA_EXTRA_IGNORE_DUP_KEY) insert_.handles_duplicates = true;
  if (hint == HA_EXTRA_NO_IGNORE_DUP_KEY) insert_.handles_duplicates = false;
  return 0;
}

// Whether a duplicate just fails the statement, and nothing can see its rows until then.
bool Handler::may_check_later() const {
  THD* thd = ha_thd();
  const LEX& lex = *thd->lex;
  return !insert_.handles_duplicates && !lex.ignore && lex.duplicates == DUP_ERROR &&
         !thd->in_sub_stmt && thd->locked_tables_mode <= LTM_LOCK_TABLES && !table->triggers &&
         !thd->lex->has_returning() && !table_share->long_unique_table &&
         !table_share->period.unique_keys && !thd->rgi_slave && !thd->rgi_fake;
}

// The binary log is written before the commit, and must get no statement that then fails.
bool Handler::may_check_at_commit() const {
  THD* thd = ha_thd();
  return thd->lex->sql_command == SQLCOM_INSERT && session().is_autocommit() && !row_logging &&
         !thd->is_bulk_op() && may_check_later();
}

int Handler::write_row(const uchar* record) {
  if (table->next_number_field && record == table->record[0]) {
    if (const int error = update_auto_increment()) return error;
    if (insert_.reserved > 0) --insert_.reserved;
  }
  return guard([&] {
    if (is_private()) {
      if (const auto duplicate = writer().spill(*stored_)) return show_duplicate(*duplicate);
    }
    const std::string hidden_key =
        has_primary_key() ? "" : ordered::from_u64(stored_->next_row_id++);
    const Row row = row_of(record, hidden_key, rows_->pack(record));
    stored_->row_bytes = row.bytes.size();
    const bool is_later = insert_.is_bulk ? may_check_later() : may_check_at_commit();
    return is_later ? insert_later(row, record) : insert_now(row, record);
  });
}

int Handler::insert_now(const Row& row, const uchar* record) {
  const std::optional<Duplicate> duplicate = writer().insert(stored_, row, Check::Now);
  const std::optional<uint64_t> value = counter_value(record);
  if (value && (!duplicate || counts_duplicates(ha_thd()))) stored_->counter.pass(ha_thd(), *value);
  if (!duplicate) return 0;
  duplicate_slot_ = duplicate->slot;
  return HA_ERR_FOUND_DUPP_KEY;
}

int Handler::insert_later(const Row& row, const uchar* record) {
  const size_t tag = insert_.counters.size();
  // A table that goes with its failed statement needs no way back, and may have very many rows.
  if (table->found_next_number_field) {
    const auto before = stored_->counter.pass(ha_thd(), counter_value(record).value_or(0));
    if (!is_private()) insert_.counters.push_back(before);
    if (insert_id_for_cur_row > 0 && !insert_.first_generated) insert_.first_generated = tag;
  }
  session().unchecked_table = this;
  const std::optional<Duplicate> duplicate = writer().insert(stored_, row, Check::Later, tag);
  return duplicate ? show_duplicate(*duplicate) : 0;
}

int Handler::end_bulk_insert() {
  insert_.is_bulk = false;
  THD* thd = ha_thd();
  const bool has_failed = thd->is_error();
  if (!has_failed && may_check_at_commit()) return 0;
  const int error = guard([&] {
    Transaction& transaction = session().transaction;
    std::optional<Duplicate> duplicate;
    // CREATE TABLE ... SELECT would keep its table if only the commit failed.
    if (is_private() && !has_failed) duplicate = transaction.spill(*stored_, true);
    if (!duplicate) duplicate = transaction.find_duplicate();
    return duplicate ? show_duplicate(*duplicate) : 0;
  });
  // The statement would not have come as far as its error.
  if (has_failed && error == HA_ERR_FOUND_DUPP_KEY && !thd->killed && !thd->is_fatal_error &&
      !thd->transaction_rollback_request) {
    thd->clear_error();
    thd->get_stmt_da()->clear_warning_info(thd->query_id);
    print_error(error, MYF(0));
  }
  if (error) my_errno = error;
  return error;
}

int Handler::show_duplicate(const Duplicate& duplicate) {
  THD* thd = ha_thd();
  shown_ = duplicate.row;
  rows_->unpack(shown_.view(), table->record[0]);
  if (table->vfield) table->update_virtual_fields(this, VCOL_UPDATE_FOR_REPLACE);
  duplicate_slot_ = duplicate.slot;

  if (duplicate.tag < insert_.counters.size()) {
    stored_->counter.go_back(insert_.counters[duplicate.tag]);
    if (counts_duplicates(thd))
      stored_->counter.pass(thd, counter_value(table->record[0]).value_or(0));
  }
  if (insert_.first_generated >= duplicate.tag) thd->first_successful_insert_id_in_cur_stmt = 0;
  return HA_ERR_FOUND_DUPP_KEY;
}

int Handler::update_row(const uchar* old_record, const uchar* record) {
  return guard([&] {
    const Row old = old_row(old_record);
    const Row row = row_of(record, old.keys[kRows].bytes, rows_->pack(record));
    if (row.bytes.view() == old.bytes.view()) return HA_ERR_RECORD_IS_THE_SAME;
    Transaction& transaction = writer();
    if (const auto duplicate = transaction.update(stored_, old, row)) {
      duplicate_slot_ = duplicate->slot;
      return HA_ERR_FOUND_DUPP_KEY;
    }
    current_ = Found{{}, Bytes::copy(row.keys[kRows].bytes), row.bytes};

    if (const auto value = counter_value(record); value != counter_value(old_record)) {
      stored_->counter.pass(ha_thd(), value.value_or(0));
      transaction.record_counter(stored_);
    }
    return 0;
  });
}

int Handler::delete_row(const uchar* record) {
  return guard([&] {
    Transaction& transaction = writer();
    transaction.remove(stored_, old_row(record));
    current_.reset();
    if (table->found_next_number_field) transaction.record_counter(stored_);
    return 0;
  });
}

// None if the table has no AUTO_INCREMENT column, or its value is NULL or negative.
std::optional<uint64_t> Handler::counter_value(const uchar* record) const {
  Field* field = table->found_next_number_field;
  if (!field || field->is_null_in_record(record)) return std::nullopt;
  const longlong value = field->val_int(field->ptr_in_record(record));
  if (value < 0 && !(field->flags & UNSIGNED_FLAG)) return std::nullopt;
  return value;
}

void Handler::get_auto_increment(ulonglong offset, ulonglong step, ulonglong wanted,
                                 ulonglong* first, ulonglong* reserved) {
  // After a row with a higher value of its own, only the rows that are left need one.
  if (insert_.reserved == 0) insert_.reserved = std::max(wanted, 1ULL);
  const ulonglong most = table->next_number_field->get_max_int_value();
  *first = stored_->counter.reserve(ha_thd(), *first, offset, step, insert_.reserved, most);
  *reserved = *first <= most ? insert_.reserved : 0;
}

}  // namespace lostwax
