// SPDX-License-Identifier: GPL-2.0-only
// What the optimizer, SHOW, ANALYZE and CHECK ask about a table.
#include "plugin/handler.h"

#include <sql_select.h>

#include "core/error.h"
#include "plugin/engine.h"
#include "plugin/errors.h"

namespace lostwax {
namespace {

// The unit of cost is a crossing. A row that is read ahead costs a part of one.
constexpr double kRowCost = 0.05;
constexpr double kIndexedRowCost = 0.2;
// The host counts a range up to this. A longer one is taken to be half of what remains.
constexpr uint32_t kMostCounted = 20000;

}  // namespace

int Handler::info(uint flags) {
  if (flags & HA_STATUS_VARIABLE) {
    // The optimizer would believe that a table of no rows is empty.
    const int64_t least = flags & (HA_STATUS_TIME | HA_STATUS_OPEN) ? 0 : 1;
    stats.records = std::max<int64_t>(stored_->rows, least);
    stats.mean_rec_length = stored_->row_bytes;
    stats.data_file_length = stats.records * stats.mean_rec_length;
  }
  if (flags & HA_STATUS_CONST) {
    for (uint index = 0; index < table_share->keys; ++index) {
      KEY& key = table->key_info[index];
      if (key.flags & HA_NOSAME) key.rec_per_key[key.user_defined_key_parts - 1] = 1;
    }
  }
  if (flags & HA_STATUS_AUTO && table->found_next_number_field) {
    stats.auto_increment_value = stored_->counter.next();
  }
  if (flags & HA_STATUS_ERRKEY) errkey = index_of(duplicate_slot_);
  return 0;
}

void Handler::update_create_info(HA_CREATE_INFO* info) {
  if (!(info->used_fields & HA_CREATE_USED_AUTO) && table->found_next_number_field) {
    info->auto_increment_value = stored_->counter.next();
  }
}

// For COUNT(*). After HA_POS_ERROR the server scans, and meets any error again.
ha_rows Handler::records() {
  ha_rows rows = HA_POS_ERROR;
  if (access_.mode) return rows;
  guard([&] {
    rows = session().transaction.count(*stored_).value_or(HA_POS_ERROR);
    return 0;
  });
  return rows;
}

// Whether the size of a range cannot change the plan. One of the primary key never loses to a scan.
bool Handler::is_only_choice(uint index) const {
  const LEX& lex = *ha_thd()->lex;
  if (index != table_share->primary_key || lex.describe || lex.analyze_stmt ||
      (lex.query_tables && lex.query_tables->next_global)) {
    return false;
  }
  JOIN_TAB* join = table->reginfo.join_tab;
  return table_share->keys == 1 || (join && join->const_keys.bits_set() == 1);
}

ha_rows Handler::records_in_range(uint index, const key_range* start, const key_range* end,
                                  page_range*) {
  ha_rows rows = stats.records / 100;
  if (!is_only_choice(index)) {
    // If the module is away, it is the read that waits for it, and tells.
    guard([&] {
      const Range range = range_of(index, start, end);
      rows = range.is_empty()
                 ? 0
                 : engine->store.count(ThreadCaller(ha_thd(), Patience::None),
                                       stored_->space(slot_of(index)), range, kMostCounted);
      if (rows == kMostCounted && stats.records > rows) rows += (stats.records - rows) / 2;
      return 0;
    });
  }
  // The optimizer would take 0 for a fact, while the count knows neither snapshot nor own writes.
  return std::max<ha_rows>(rows, 1);
}

double Handler::scan_time() { return 2 + kRowCost * rows2double(stats.records); }

double Handler::key_scan_time(uint index) { return read_time(index, 1, stats.records); }

double Handler::read_time(uint index, uint ranges, ha_rows rows) {
  return ranges +
         (index == table_share->primary_key ? kRowCost : kIndexedRowCost) * rows2double(rows);
}

int Handler::analyze(THD* thd, HA_CHECK_OPT*) {
  const int error = raise_text(guard([&] {
    stored_->rows = engine->store.size(ThreadCaller(thd), stored_->space(kRows));
    return 0;
  }));
  return error ? HA_ADMIN_FAILED : HA_ADMIN_OK;
}

// Whether each entry has the key that its row calls for, and there are as many as `rows`.
bool Handler::is_sound(Slot slot, std::optional<uint64_t>& rows) {
  Cursor cursor(session().transaction, *stored_, slot, {}, Direction::Forward, {},
                Cursor::Appetite::Many);
  uint64_t entries = 0;
  for (; const std::optional<Found> found = cursor.next(); ++entries) {
    if (thd_killed(ha_thd())) throw Error(Fault::Killed);
    show(table->record[0], *found);
    if (table->vfield) table->update_virtual_fields(this, VCOL_UPDATE_FOR_READ);
    if (key_of(slot, table->record[0], found->primary_key.view()).bytes != found->key.view()) {
      return false;
    }
  }
  if (!rows) rows = entries;
  return entries == rows;
}

int Handler::check(THD*, HA_CHECK_OPT*) {
  table->use_all_columns();
  const int error = raise_text(guard([&] {
    std::optional<uint64_t> rows;
    for (Slot slot = 0; slot < stored_->slots; ++slot) {
      if (!is_sound(slot, rows)) throw Error(Fault::Corrupt);
    }
    return 0;
  }));
  if (error == 0) return HA_ADMIN_OK;
  return error == HA_ERR_CRASHED ? HA_ADMIN_CORRUPT : HA_ADMIN_FAILED;
}

}  // namespace lostwax
