// SPDX-License-Identifier: GPL-2.0-only
// Scans, look-ups and positions.
#include "plugin/errors.h"
#include "plugin/handler.h"

namespace lostwax {
namespace {

constexpr size_t kMostMarkedBytes = 32 << 20;
constexpr size_t kMarkOverhead = 160;

View view(const uchar* bytes, size_t size) { return {reinterpret_cast<const char*>(bytes), size}; }

Range above_prefix(View prefix) {
  std::optional<std::string> lower = after_prefix(prefix);
  return lower ? Range{std::move(*lower), std::nullopt} : Range::none();
}

int as_look_up(int error) { return error == HA_ERR_END_OF_FILE ? HA_ERR_KEY_NOT_FOUND : error; }

}  // namespace

int Handler::show(uchar* record, Found found) {
  rows_->unpack(found.row.view(), record);
  shown_ = found.row;
  walk_.key = found.key;
  current_ = std::move(found);
  return 0;
}

int Handler::get(uchar* record, View key, const Bytes* seen) {
  Value row = session().transaction.get(*stored_, key, access_, seen);
  if (!row) return HA_ERR_KEY_NOT_FOUND;
  const Bytes copy = Bytes::copy(key);
  return show(record, {copy, copy, std::move(*row)});
}

int Handler::seek(uchar* record, Range range, Direction direction, Walk::End end) {
  Access access = access_;
  if (walk_.slot != kRows || has_primary_key()) {
    // The server enforces these keys by looking for a rival, and none may slip in after that.
    const KEY& key = table->key_info[index_of(walk_.slot)];
    access.locks_gaps |= key.algorithm == HA_KEY_ALG_LONG_HASH || key.without_overlaps;
  }
  walk_.direction = direction;
  walk_.end = end;
  walk_.cursor.emplace(session().transaction, *stored_, walk_.slot, std::move(range), direction,
                       access,
                       end == Walk::End::Index ? Cursor::Appetite::Few : Cursor::Appetite::Many);
  return step(record);
}

int Handler::step(uchar* record) {
  std::optional<Found> found = walk_.cursor->next();
  if (!found) return HA_ERR_END_OF_FILE;
  show(record, std::move(*found));
  if (keyread_enabled() && walk_.slot != kRows) compute_key(index_of(walk_.slot));
  return 0;
}

// An index merge reads keys alone whatever index_flags() says. The server then leaves virtual
// columns to the engine, and yet compares them with the end of the range.
void Handler::compute_key(uint index) {
  const KEY& key = table->key_info[index];
  for (uint part = 0; part < key.user_defined_key_parts; ++part) {
    Field* field = table->field[key.key_part[part].fieldnr - 1];
    if (!field->stored_in_db()) table->update_virtual_field(field, true);
  }
}

// Goes on from the last key, with a new cursor if the old one would not get there.
int Handler::turn(uchar* record, Direction direction) {
  return guard([&] {
    const bool reaches =
        walk_.end == Walk::End::Index || (walk_.end == Walk::End::Range && is_in_range_);
    if (walk_.cursor && walk_.direction == direction && reaches) return step(record);
    if (!walk_.key) return HA_ERR_END_OF_FILE;
    Range rest;
    rest.pass(walk_.key->view(), direction);
    return seek(record, std::move(rest), direction, Walk::End::Index);
  });
}

int Handler::index_init(uint index, bool) {
  index_end();
  walk_.slot = slot_of(index);
  return 0;
}

int Handler::index_end() {
  walk_.cursor.reset();
  walk_.key.reset();
  walk_.end = Walk::End::Index;
  return 0;
}

int Handler::rnd_init(bool) {
  index_end();
  walk_.slot = kRows;
  return 0;
}

int Handler::rnd_next(uchar* record) {
  return guard([&] {
    return walk_.cursor ? step(record) : seek(record, {}, Direction::Forward, Walk::End::Range);
  });
}

void Handler::position(const uchar* record) {
  // The server compares positions as bytes too.
  std::memset(ref, 0, ref_length);
  if (has_primary_key()) {
    keys_[table_share->primary_key].copy_image(ref, record);
  } else if (current_) {
    std::memcpy(ref, current_->primary_key.view().data(), ref_length);
  }
  if (current_ && mark(*current_) != 0) marked_ = {};
}

int Handler::mark(const Found& found) {
  return guard([&] {
    const std::string key(found.primary_key.view());
    marked_.bytes += kMarkOverhead + key.size() + found.row.size();
    if (marked_.bytes <= kMostMarkedBytes) {
      marked_.rows[key] = found.row.compact();
    } else {
      marked_.rows.erase(key);
    }
    return 0;
  });
}

std::string Handler::key_of_position(const uchar* position) const {
  if (!has_primary_key()) return std::string(view(position, ref_length));
  return keys_[table_share->primary_key].encode(position, ref_length);
}

int Handler::rnd_pos(uchar* record, uchar* position) {
  return guard([&] {
    const std::string key = key_of_position(position);
    const auto marked = marked_.rows.find(key);
    const Value walked = walk_.key;
    const int error = get(record, key, marked == marked_.rows.end() ? nullptr : &marked->second);
    walk_.key = walked;
    return error;
  });
}

int Handler::cmp_ref(const uchar* one, const uchar* other) {
  if (!has_primary_key()) return std::memcmp(one, other, ref_length);
  return key_tuple_cmp(table->key_info[table_share->primary_key].key_part, one, other, ref_length);
}

Range Handler::range_of(uint index, const key_range* start, const key_range* end) const {
  Range range;
  if (start) {
    range.lower = keys_[index].encode(start->key, start->length);
    if (start->flag == HA_READ_AFTER_KEY) range = above_prefix(range.lower);
  }
  if (end && !range.is_empty()) {
    range.upper = keys_[index].encode(end->key, end->length);
    if (end->flag != HA_READ_BEFORE_KEY) range.upper = after_prefix(*range.upper);
  }
  return range;
}

int Handler::index_read(uchar* record, const uchar* key, uint length, ha_rkey_function how) {
  index_end();
  return as_look_up(guard([&] {
    const KeyCodec& codec = keys_[active_index];
    const std::string prefix = codec.encode(key, length);
    switch (how) {
      case HA_READ_KEY_EXACT:
      case HA_READ_PREFIX:
        walk_.same = view(key, length);
        walk_.end = Walk::End::Same;
        if (walk_.slot == kRows && length >= codec.image_length()) return get(record, prefix);
        return seek(record, Range::prefix(prefix), Direction::Forward, Walk::End::Same);
      case HA_READ_KEY_OR_NEXT:
      case HA_READ_AFTER_KEY: {
        const key_range start{key, length, 0, how};
        return seek(record, range_of(active_index, &start, is_in_range_ ? end_range : nullptr),
                    Direction::Forward, is_in_range_ ? Walk::End::Range : Walk::End::Index);
      }
      case HA_READ_BEFORE_KEY:
        return seek(record, {"", prefix}, Direction::Backward, Walk::End::Index);
      case HA_READ_KEY_OR_PREV:
      case HA_READ_PREFIX_LAST_OR_PREV:
      case HA_READ_PREFIX_LAST: {
        const int error =
            seek(record, {"", after_prefix(prefix)}, Direction::Backward, Walk::End::Index);
        const bool is_other = !error && how == HA_READ_PREFIX_LAST && walk_.key->view() < prefix;
        return is_other ? HA_ERR_KEY_NOT_FOUND : error;
      }
      default:
        return HA_ERR_WRONG_COMMAND;
    }
  }));
}

int Handler::index_read_last(uchar* record, const uchar* key, uint length) {
  return index_read(record, key, length, HA_READ_PREFIX_LAST);
}

int Handler::index_first(uchar* record) {
  index_end();
  return guard([&] {
    if (!is_in_range_) return seek(record, {}, Direction::Forward, Walk::End::Index);
    return seek(record, range_of(active_index, nullptr, end_range), Direction::Forward,
                Walk::End::Range);
  });
}

int Handler::index_last(uchar* record) {
  index_end();
  return guard([&] { return seek(record, {}, Direction::Backward, Walk::End::Index); });
}

int Handler::index_next(uchar* record) { return turn(record, Direction::Forward); }

int Handler::index_prev(uchar* record) { return turn(record, Direction::Backward); }

int Handler::index_next_same(uchar* record, const uchar* key, uint length) {
  return guard([&] {
    if (walk_.end == Walk::End::Same && walk_.same == view(key, length)) {
      return walk_.cursor ? step(record) : HA_ERR_END_OF_FILE;
    }
    if (!walk_.key) return HA_ERR_END_OF_FILE;
    Range rest = Range::prefix(keys_[active_index].encode(key, length));
    rest.lower = std::max(rest.lower, after(walk_.key->view()));
    walk_.same = view(key, length);
    return seek(record, std::move(rest), Direction::Forward, Walk::End::Same);
  });
}

// The server's versions of these two keep its statistics and virtual columns, and call those above,
// which push the end of the range down to the host.
int Handler::read_range_first(const key_range* start, const key_range* end, bool is_point,
                              bool sorted) {
  is_in_range_ = true;
  const int error = handler::read_range_first(start, end, is_point, sorted);
  is_in_range_ = false;
  return error;
}

int Handler::read_range_next() {
  is_in_range_ = true;
  const int error = handler::read_range_next();
  is_in_range_ = false;
  return error;
}

void Handler::unlock_row() {
  if (access_.mode) session().transaction.unlock_last_row(*stored_);
}

}  // namespace lostwax
