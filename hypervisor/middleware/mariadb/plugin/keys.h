// SPDX-License-Identifier: GPL-2.0-only
// Turns the server's keys into bytes that sort alike.
#pragma once

#include <vector>

#include "core/bytes.h"
#include "plugin/server.h"

namespace lostwax {

class KeyCodec {
 public:
  explicit KeyCodec(const KEY&);

  // `image` is the server's form of the key, or of its first parts.
  std::string encode(const uchar* image, size_t length) const;
  std::string encode_record(const uchar* record) const;
  void copy_image(uchar* image, const uchar* record) const;

  // Whether the record's key may occur only once. A key with a NULL may repeat.
  bool is_unique_in(const uchar* record) const;
  size_t image_length() const { return image_length_; }

 private:
  // One pass of a collation: letters, accents or case.
  struct Level {
    uint flag;
    // The weight of a space, or empty if a shorter string is not padded with it.
    std::string space;
  };
  struct Part {
    const KEY_PART_INFO* info;
    ha_base_keytype type;
    // Of text.
    std::vector<Level> levels;
  };

  static void append(std::string& key, const Part&, const uchar* image);
  static void append_text(std::string& key, const Part&, View text);

  const KEY* key_;
  std::vector<Part> parts_;
  size_t image_length_ = 0;
  bool is_unique_;
};

}  // namespace lostwax
