// SPDX-License-Identifier: GPL-2.0-only
// Making, opening and dropping tables, and entering them into a statement.
#include <unistd.h>

#include "core/error.h"
#include "core/ordered.h"
#include "plugin/engine.h"
#include "plugin/errors.h"
#include "plugin/handler.h"

namespace lostwax {
namespace {

Catalog& catalog() { return engine->database.catalog; }

Slot count_slots(const TABLE_SHARE& share) { return share.keys + (share.primary_key == MAX_KEY); }

// The server would accept one and forget it.
bool asks_for_foreign_key(THD* thd) {
  const enum_sql_command command = thd->lex->sql_command;
  if (command != SQLCOM_CREATE_TABLE && command != SQLCOM_ALTER_TABLE) return false;
  for (const Key& key : thd->lex->alter_info.key_list) {
    if (key.type == Key::FOREIGN_KEY) return true;
  }
  return false;
}

bool has_definition(const char* name) {
  return access((std::string(name) + reg_ext).c_str(), F_OK) == 0;
}

}  // namespace

handler::Table_flags Handler::table_flags() const {
  // Without a log of its own order of commits, only rows replicate safely.
  return HA_BINLOG_ROW_CAPABLE | HA_CAN_GEOMETRY | HA_CAN_INDEX_BLOBS | HA_CAN_SKIP_LOCKED |
         HA_CAN_VIRTUAL_COLUMNS | HA_CRASH_SAFE | HA_HAS_RECORDS | HA_NULL_IN_KEY |
         HA_ONLINE_ANALYZE | HA_PRIMARY_KEY_REQUIRED_FOR_POSITION | HA_REC_NOT_IN_SEQ |
         HA_REQUIRES_KEY_COLUMNS_FOR_DELETE | HA_SLOW_RND_POS | HA_TABLE_SCAN_ON_INDEX |
         // This tells UPDATE that a new primary key moves the row in every index.
         HA_PRIMARY_KEY_IN_READ_INDEX;
}

// Keys hold collation weights and not values, so no read is of an index alone.
ulong Handler::index_flags(uint index, uint, bool) const {
  const bool is_primary = table_share && index == table_share->primary_key;
  return HA_READ_NEXT | HA_READ_PREV | HA_READ_ORDER | HA_READ_RANGE | HA_KEY_SCAN_NOT_ROR |
         (is_primary ? HA_CLUSTERED_INDEX : 0);
}

Slot Handler::slot_of(uint index) const {
  const uint primary = table_share->primary_key;
  return index == primary ? kRows : index + (index < primary);
}

uint Handler::index_of(Slot slot) const {
  const uint primary = table_share->primary_key;
  return slot == kRows ? primary : slot - (slot <= primary);
}

int Handler::create(const char* name, TABLE* form, HA_CREATE_INFO* info) {
  THD* thd = ha_thd();
  if (asks_for_foreign_key(thd)) return refuse("foreign keys");
  return raise_text(guard([&] {
    const auto made =
        catalog().create(ThreadCaller(thd), name, count_slots(*form->s), info->tmp_table(),
                         std::max(info->auto_increment_value, 1ULL));
    // CREATE TEMPORARY TABLE may be part of a transaction.
    if (!info->tmp_table() || thd->lex->sql_command != SQLCOM_CREATE_TABLE) {
      made->maker = thd->query_id;
    }
    return 0;
  }));
}

// Whether this statement has made the table, and will drop it if it fails.
bool Handler::is_private() const { return stored_->maker == ha_thd()->query_id; }

int Handler::open(const char* name, int, uint) {
  return guard([&] {
    stored_ = catalog().find(ThreadCaller(ha_thd()), name);
    if (stored_->slots != count_slots(*table_share)) throw Error(Fault::Corrupt);
    rows_.emplace(*table);
    keys_ = std::vector<KeyCodec>(table->key_info, table->key_info + table_share->keys);
    ref_length =
        has_primary_key() ? keys_[table_share->primary_key].image_length() : sizeof(uint64_t);
    key_used_on_scan = table_share->primary_key;
    load_counters();
    return info(HA_STATUS_CONST | HA_STATUS_VARIABLE | HA_STATUS_OPEN);
  });
}

// Inserts do not record the counters: the table's last rows tell where they stood.
void Handler::load_counters() {
  const std::lock_guard lock(stored_->opening);
  if (stored_->is_open) return;
  const ThreadCaller caller(ha_thd());
  Store& store = engine->store;
  stored_->rows = store.size(caller, stored_->space(kRows));

  for (const Entry& last :
       store.scan(caller, {stored_->space(kRows), {}, Direction::Backward}).entries) {
    stored_->row_bytes = last.value.size();
    if (!has_primary_key()) stored_->next_row_id = ordered::to_u64(last.key.view()) + 1;
  }
  if (table->found_next_number_field) {
    const uint index = table_share->next_number_index;
    const bool is_descending = table->key_info[index].key_part->key_part_flag & HA_REVERSE_SORT;
    Scan scan{stored_->space(slot_of(index)),
              {},
              is_descending ? Direction::Forward : Direction::Backward};
    if (slot_of(index) != kRows) scan.rows = stored_->space(kRows);
    for (const Entry& highest : store.scan(caller, scan).entries) {
      std::vector<uchar> record(table_share->rec_buff_length);
      rows_->unpack(highest.row.value_or(highest.value).view(), record.data());
      if (const auto value = counter_value(record.data())) stored_->counter.pass(nullptr, *value);
    }
  }
  stored_->is_open = true;
}

int Handler::close() {
  reset();
  stored_.reset();
  return 0;
}

int Handler::rename_table(const char* from, const char* to) {
  return raise_text(guard([&] {
    // KILL must not leave this in doubt, for the server would keep the old name of the definition.
    const ThreadCaller caller(nullptr);
    const std::shared_ptr<Table> renamed = catalog().find(caller, from);
    for (const char* name : {from, to}) session().sync_folder_at_end(name);
    catalog().rename(caller, from, to);
    // ALTER's copy takes the place of the table that older snapshots knew.
    if (renamed->maker == ha_thd()->query_id) renamed->born = engine->database.history.tick();
    return 0;
  }));
}

int Handler::delete_table(const char* name) {
  // For a name without a definition the server asks every engine. If the module is off, that must
  // neither fail nor wait.
  const bool is_guess = !catalog().is_loaded() && !has_definition(name);
  const int error = guard([&] {
    const ThreadCaller caller(ha_thd(), is_guess ? Patience::None : Patience::Full);
    const std::shared_ptr<Table> dropped = catalog().find(caller, name);
    if (Session* session = Session::find(ha_thd())) session->transaction.forget(*dropped);
    // ALTER has by now put the definition of its copy in the place of this one.
    if (!dropped->is_temporary) my_sync_dir_by_file(name, MYF(0));
    catalog().drop(caller, name);
    return 0;
  });
  return error == HA_ERR_NO_SUCH_TABLE || (error && is_guess) ? ENOENT : error;
}

int Handler::truncate() {
  return guard([&] {
    catalog().truncate(ThreadCaller(ha_thd()), *stored_);
    return 0;
  });
}

int Handler::external_lock(THD* thd, int lock) {
  if (lock == F_UNLCK) return 0;
  const thr_lock_type wanted = table->reginfo.lock_type;
  return start_stmt(thd, lock == F_WRLCK && wanted < TL_FIRST_WRITE ? TL_WRITE : wanted);
}

int Handler::start_stmt(THD* thd, thr_lock_type lock) {
  // XA PREPARE would only warn that this engine cannot.
  if (thd->transaction->xid_state.is_explicit_XA()) return refuse("XA transactions");
  return guard([&] {
    marked_ = {};
    access_ = Session::of(thd).join(lock);
    return 0;
  });
}

int Handler::reset() {
  Session* session = Session::find(current_thd);
  if (session && session->unchecked_table == this) session->unchecked_table = nullptr;
  index_end();
  current_.reset();
  shown_ = {};
  marked_ = {};
  insert_ = {};
  return 0;
}

bool Handler::get_error_message(int error, String* text) {
  if (const char* ours = error_text(error)) text->copy(ours, strlen(ours), system_charset_info);
  return false;
}

}  // namespace lostwax
