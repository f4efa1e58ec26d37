// SPDX-License-Identifier: GPL-2.0-only
// One use of a table by one session. Each group of methods has its own file.
#pragma once

#include <unordered_map>

#include "core/cursor.h"
#include "plugin/keys.h"
#include "plugin/rows.h"
#include "plugin/server.h"
#include "plugin/session.h"

namespace lostwax {

class Handler final : public handler {
 public:
  using handler::handler;

  Table_flags table_flags() const override;
  ulong index_flags(uint index, uint part, bool all_parts) const override;
  const char* index_type(uint) override { return "BTREE"; }
  uint max_supported_keys() const override { return MAX_KEY; }
  uint max_supported_key_length() const override { return kMostKeyLength; }
  uint max_supported_key_part_length() const override { return kMostKeyLength; }
  uint8 table_cache_type() override { return HA_CACHE_TBL_NOCACHE; }
  // Row locks and the server's metadata locks do all that table locks would.
  uint lock_count() const override { return 0; }
  THR_LOCK_DATA** store_lock(THD*, THR_LOCK_DATA** to, thr_lock_type) override { return to; }

  // handler_table.cc
  int create(const char* name, TABLE*, HA_CREATE_INFO*) override;
  int open(const char* name, int mode, uint test_if_locked) override;
  int close() override;
  int rename_table(const char* from, const char* to) override;
  int delete_table(const char* name) override;
  int truncate() override;
  int external_lock(THD*, int lock) override;
  int start_stmt(THD*, thr_lock_type) override;
  int reset() override;
  bool get_error_message(int error, String* text) override;

  // handler_read.cc
  int rnd_init(bool scan) override;
  int rnd_next(uchar* record) override;
  int rnd_end() override { return index_end(); }
  void position(const uchar* record) override;
  int rnd_pos(uchar* record, uchar* position) override;
  int cmp_ref(const uchar* one, const uchar* other) override;
  int index_init(uint index, bool sorted) override;
  int index_end() override;
  int index_read(uchar* record, const uchar* key, uint length, ha_rkey_function) override;
  int index_read_last(uchar* record, const uchar* key, uint length) override;
  int index_first(uchar* record) override;
  int index_last(uchar* record) override;
  int index_next(uchar* record) override;
  int index_prev(uchar* record) override;
  int index_next_same(uchar* record, const uchar* key, uint length) override;
  int read_range_first(const key_range* start, const key_range* end, bool is_point,
                       bool sorted) override;
  int read_range_next() override;
  void unlock_row() override;

  // handler_write.cc
  int write_row(const uchar* record) override;
  int update_row(const uchar* old_record, const uchar* record) override;
  int delete_row(const uchar* record) override;
  void start_bulk_insert(ha_rows, uint) override { insert_.is_bulk = true; }
  int end_bulk_insert() override;
  int extra(ha_extra_function) override;
  void get_auto_increment(ulonglong offset, ulonglong step, ulonglong wanted, ulonglong* first,
                          ulonglong* reserved) override;
  void release_auto_increment() override { insert_.reserved = 0; }
  // Makes it look as if the statement had stopped at a duplicate that was found later.
  int show_duplicate(const Duplicate&);

  // handler_statistics.cc
  int info(uint flags) override;
  void update_create_info(HA_CREATE_INFO*) override;
  ha_rows records() override;
  ha_rows records_in_range(uint index, const key_range* start, const key_range* end,
                           page_range*) override;
  ha_rows estimate_rows_upper_bound() override { return HA_POS_ERROR; }
  double scan_time() override;
  double key_scan_time(uint index) override;
  double read_time(uint index, uint ranges, ha_rows rows) override;
  int analyze(THD*, HA_CHECK_OPT*) override;
  int optimize(THD*, HA_CHECK_OPT*) override { return HA_ADMIN_TRY_ALTER; }
  int check(THD*, HA_CHECK_OPT*) override;

 private:
  // As InnoDB's, so that any table of its can be converted.
  static constexpr uint kMostKeyLength = 3072;

  // Where the reading of an index stands.
  struct Walk {
    Slot slot = kRows;
    std::optional<Cursor> cursor;
    Direction direction = Direction::Forward;
    // What ends the cursor: the index, the server's range, or the key in `same`.
    enum class End { Index, Range, Same } end = End::Index;
    std::string same;
    // The last key returned.
    Value key;
  };

  // Rows whose position the statement has taken, as for a sort, and so is likely to come back to.
  struct Marked {
    std::unordered_map<std::string, Bytes> rows;
    size_t bytes = 0;
  };

  // The state of a statement that inserts.
  struct Insert {
    bool is_bulk = false;
    bool handles_duplicates = false;
    // AUTO_INCREMENT values that it has yet to use.
    ulonglong reserved = 0;
    // The counter before each row whose check has been put off. The index is the row's tag.
    std::vector<Counter::Position> counters;
    std::optional<size_t> first_generated;
  };

  Session& session() const { return Session::of(ha_thd()); }
  bool has_primary_key() const { return table_share->primary_key != MAX_KEY; }
  Slot slot_of(uint index) const;
  uint index_of(Slot) const;
  void load_counters();
  bool is_private() const;

  Range range_of(uint index, const key_range* start, const key_range* end) const;
  std::string key_of_position(const uchar* position) const;
  int seek(uchar* record, Range, Direction, Walk::End);
  int step(uchar* record);
  void compute_key(uint index);
  int turn(uchar* record, Direction);
  int get(uchar* record, View key, const Bytes* seen = nullptr);
  int show(uchar* record, Found);
  int mark(const Found&);

  IndexKey key_of(Slot, const uchar* record, View primary_key) const;
  Row row_of(const uchar* record, View hidden_key, Bytes bytes) const;
  Row old_row(const uchar* record);
  Transaction& writer();
  bool may_check_later() const;
  bool may_check_at_commit() const;
  std::optional<uint64_t> counter_value(const uchar* record) const;
  int insert_now(const Row&, const uchar* record);
  int insert_later(const Row&, const uchar* record);

  bool is_only_choice(uint index) const;
  bool is_sound(Slot, std::optional<uint64_t>& rows);

  std::shared_ptr<Table> stored_;
  std::optional<RowCodec> rows_;
  // By index.
  std::vector<KeyCodec> keys_;

  Access access_;
  Walk walk_;
  // Set during the calls that read the server's range.
  bool is_in_range_ = false;
  // The row that was last read, as it now is.
  std::optional<Found> current_;
  // What the BLOBs of the server's record point into.
  Bytes shown_;
  Marked marked_;
  Insert insert_;
  Slot duplicate_slot_ = kRows;
};

}  // namespace lostwax
