// SPDX-License-Identifier: GPL-2.0-only
// The stored form of a row: a bit for each column that may be NULL, and then the other values, each
// as the server holds it, but for unused room. Virtual columns are left out.
#pragma once

#include <vector>

#include "core/bytes.h"
#include "plugin/server.h"

namespace lostwax {

class RowCodec {
 public:
  explicit RowCodec(const TABLE&);

  Bytes pack(const uchar* record) const;
  // The record's BLOBs point into `row`.
  void unpack(View row, uchar* record) const;

 private:
  enum class Kind { Fixed, Char, Varchar, Blob };
  struct Column {
    Kind kind;
    size_t offset;
    // In the record.
    size_t size;
    // Of the length that goes before the value; 0 if it is Fixed.
    size_t length_size;
    size_t null_offset;
    uchar null_bit;
  };

  static View value(const Column&, const uchar* record);

  const TABLE_SHARE* share_;
  std::vector<Column> columns_;
  size_t null_bytes_;
};

}  // namespace lostwax
