// SPDX-License-Identifier: GPL-2.0-only
#include "plugin/rows.h"

#include "core/error.h"

namespace lostwax {
namespace {

// A shorter CHAR gains too little from losing its trailing spaces.
constexpr size_t kLeastTrimmed = 8;

size_t read_length(const void* from, size_t size) {
  uint32_t length = 0;
  std::memcpy(&length, from, size);
  return le32toh(length);
}

void write_length(void* to, size_t size, size_t length) {
  const uint32_t little = htole32(static_cast<uint32_t>(length));
  std::memcpy(to, &little, size);
}

View take(View& row, size_t size) {
  if (size > row.size()) throw Error(Fault::Corrupt);
  const View taken = row.substr(0, size);
  row.remove_prefix(size);
  return taken;
}

}  // namespace

RowCodec::RowCodec(const TABLE& table) : share_(table.s) {
  size_t nullable = 0;
  for (Field** entry = table.field; *entry; ++entry) {
    const Field& field = **entry;
    if (!field.stored_in_db()) continue;
    Column column{Kind::Fixed, field.offset(table.record[0]), field.pack_length(), 0, 0, 0};
    if (field.flags & BLOB_FLAG) {
      column.kind = Kind::Blob;
      column.length_size = static_cast<const Field_blob&>(field).pack_length_no_ptr();
    } else if (field.real_type() == MYSQL_TYPE_VARCHAR) {
      column.kind = Kind::Varchar;
      column.length_size = static_cast<const Field_varstring&>(field).length_bytes;
    } else if (field.key_type() == HA_KEYTYPE_TEXT && column.size >= kLeastTrimmed) {
      column.kind = Kind::Char;
      column.length_size = column.size <= UINT8_MAX ? 1 : 2;
    }
    if (field.real_maybe_null()) {
      column.null_offset = field.null_ptr - table.record[0];
      column.null_bit = field.null_bit;
      ++nullable;
    }
    columns_.push_back(column);
  }
  null_bytes_ = (nullable + 7) / 8;
}

View RowCodec::value(const Column& column, const uchar* record) {
  const auto* at = reinterpret_cast<const char*>(record + column.offset);
  const View whole(at, column.size);
  switch (column.kind) {
    case Kind::Fixed:
      break;
    case Kind::Char:
      return whole.substr(0, whole.find_last_not_of(' ') + 1);
    case Kind::Varchar:
      return whole.substr(column.length_size, read_length(at, column.length_size));
    case Kind::Blob:
      const char* data;
      std::memcpy(&data, at + column.length_size, sizeof data);
      return {data, read_length(at, column.length_size)};
  }
  return whole;
}

Bytes RowCodec::pack(const uchar* record) const {
  const auto is_null = [&](const Column& column) {
    return (record[column.null_offset] & column.null_bit) != 0;
  };
  size_t size = null_bytes_;
  for (const Column& column : columns_) {
    if (!is_null(column)) size += column.length_size + value(column, record).size();
  }
  return Bytes::make(size, [&](char* nulls) {
    char* to = std::fill_n(nulls, null_bytes_, 0);
    size_t bit = 0;
    for (const Column& column : columns_) {
      if (is_null(column)) {
        nulls[bit / 8] |= static_cast<char>(1 << bit % 8);
      } else {
        const View bytes = value(column, record);
        write_length(to, column.length_size, bytes.size());
        to = std::copy(bytes.begin(), bytes.end(), to + column.length_size);
      }
      if (column.null_bit) ++bit;
    }
  });
}

void RowCodec::unpack(View row, uchar* record) const {
  // The server compares and sums whole records, so even what has no meaning must be the same.
  std::memcpy(record, share_->default_values, share_->null_bytes);
  const View nulls = take(row, null_bytes_);
  size_t bit = 0;
  for (const Column& column : columns_) {
    uchar* to = record + column.offset;
    if (column.null_bit) {
      const bool is_null = nulls[bit / 8] >> bit % 8 & 1;
      ++bit;
      if (is_null) {
        record[column.null_offset] |= column.null_bit;
        std::memcpy(to, share_->default_values + column.offset, column.size);
        continue;
      }
      record[column.null_offset] &= ~column.null_bit;
    }

    const size_t length =
        column.kind == Kind::Fixed
            ? column.size
            : read_length(take(row, column.length_size).data(), column.length_size);
    const View bytes = take(row, length);
    size_t room = column.size;
    if (column.kind == Kind::Varchar || column.kind == Kind::Blob) {
      write_length(to, column.length_size, length);
      to += column.length_size;
      room -= column.length_size;
    }
    if (column.kind == Kind::Blob) {
      const char* data = bytes.data();
      std::memcpy(to, &data, sizeof data);
      continue;
    }
    if (length > room) throw Error(Fault::Corrupt);
    std::memcpy(to, bytes.data(), length);
    if (column.kind == Kind::Char) std::memset(to + length, ' ', room - length);
  }
  if (!row.empty()) throw Error(Fault::Corrupt);
}

}  // namespace lostwax
