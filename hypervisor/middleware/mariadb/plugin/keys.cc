// SPDX-License-Identifier: GPL-2.0-only
#include "plugin/keys.h"

#include <algorithm>
#include <array>

#include "core/ordered.h"

namespace lostwax {
namespace {

// The server's comparisons in these collations do not go by their weights and padding alone.
constexpr uint kBig5ChineseCi = 1;
constexpr uint kBig5ChineseNopadCi = 1025;
constexpr uint kCp1250CzechCs = 34;
constexpr uint kTis620ThaiNopadCi = 1042;

// Big5's own weights count strokes, and are the same for characters that compare as different.
std::string weigh_by_code(CHARSET_INFO* collation, View text) {
  std::string weights(text);
  for (size_t at = 0; at < text.size(); ++at) {
    if (collation->charlen(&text[at], text.end()) == 2) {
      ++at;
    } else {
      weights[at] = static_cast<char>(collation->sort_order[static_cast<uchar>(text[at])]);
    }
  }
  return weights;
}

std::string weigh(CHARSET_INFO* collation, uint level, View text) {
  if (collation->number == kBig5ChineseCi || collation->number == kBig5ChineseNopadCi) {
    return weigh_by_code(collation, text);
  }
  // The bound is for text in which each character has the greatest length.
  std::string weights(collation->strnxfrmlen((text.size() + 1) * collation->mbmaxlen), '\0');
  const size_t size =
      collation->strnxfrm(weights.data(), weights.size(), static_cast<uint>(weights.size()),
                          text.data(), text.size(), level);
  weights.resize(collation->number == kTis620ThaiNopadCi ? strnlen(weights.data(), size) : size);
  return weights;
}

std::string weigh_space(CHARSET_INFO* collation, uint level) {
  // NO PAD holds for the letters alone. Accents and case are always compared with padding.
  if (collation->state & MY_CS_NOPAD && level <= MY_STRXFRM_LEVEL1) return "";
  if (collation->number == kCp1250CzechCs) return "";
  std::string space(collation->mbminlen, '\0');
  collation->fill(space.data(), space.size(), ' ');
  return weigh(collation, level, space);
}

// The flags that ask for each level alone. With only one level, 0 asks for the collation's all.
std::vector<uint> level_flags(CHARSET_INFO* collation) {
  if (collation->levels_for_order <= 1) return {0};
  std::vector<uint> flags;
  for (uint flag = MY_STRXFRM_LEVEL1; flag & MY_STRXFRM_LEVEL_ALL; flag <<= 1) {
    if (collation->levels_for_order & flag) flags.push_back(flag);
  }
  return flags;
}

bool is_text(ha_base_keytype type) {
  return type == HA_KEYTYPE_TEXT || type == HA_KEYTYPE_VARTEXT1 || type == HA_KEYTYPE_VARTEXT2;
}

View view(const uchar* bytes, size_t size) { return {reinterpret_cast<const char*>(bytes), size}; }

}  // namespace

// A key that the server checks itself, by a hash, is an ordinary index here.
KeyCodec::KeyCodec(const KEY& key)
    : key_(&key), is_unique_((key.flags & HA_NOSAME) && key.algorithm != HA_KEY_ALG_LONG_HASH) {
  for (uint at = 0; at < key.user_defined_key_parts; ++at) {
    const KEY_PART_INFO& info = key.key_part[at];
    Part part{&info, info.field->key_type(), {}};
    if (is_text(part.type)) {
      for (const uint flag : level_flags(info.field->charset())) {
        part.levels.push_back({flag, weigh_space(info.field->charset(), flag)});
      }
    }
    parts_.push_back(std::move(part));
    image_length_ += info.store_length;
  }
}

void KeyCodec::copy_image(uchar* image, const uchar* record) const {
  key_copy(image, record, key_, static_cast<uint>(image_length_));
  // The server takes a BIT from the table's current record, whichever it was given.
  for (const Part& part : parts_) {
    const KEY_PART_INFO& info = *part.info;
    image += info.store_length;
    if (info.field->type() == MYSQL_TYPE_BIT && !info.field->is_null_in_record(record)) {
      std::memcpy(image - info.length, info.field->ptr_in_record(record), info.length);
    }
  }
}

std::string KeyCodec::encode_record(const uchar* record) const {
  std::array<uchar, MAX_KEY_LENGTH> image;
  copy_image(image.data(), record);
  return encode(image.data(), image_length_);
}

bool KeyCodec::is_unique_in(const uchar* record) const {
  return is_unique_ && std::none_of(parts_.begin(), parts_.end(), [&](const Part& part) {
           return record[part.info->null_offset] & part.info->null_bit;
         });
}

std::string KeyCodec::encode(const uchar* image, size_t length) const {
  std::string key;
  size_t at = 0;
  for (auto part = parts_.begin(); part != parts_.end() && at < length; ++part) {
    const size_t start = key.size();
    if (!part->info->null_bit) {
      append(key, *part, image + at);
    } else if (image[at]) {
      key.push_back(0);
    } else {
      key.push_back(1);
      append(key, *part, image + at + 1);
    }
    if (part->info->key_part_flag & HA_REVERSE_SORT) ordered::invert(key, start);
    at += part->info->store_length;
  }
  return key;
}

void KeyCodec::append(std::string& key, const Part& part, const uchar* image) {
  const View fixed = view(image, part.info->length);
  switch (part.type) {
    case HA_KEYTYPE_INT8:
    case HA_KEYTYPE_SHORT_INT:
    case HA_KEYTYPE_INT24:
    case HA_KEYTYPE_LONG_INT:
    case HA_KEYTYPE_LONGLONG:
      return ordered::append_signed(key, fixed);
    case HA_KEYTYPE_USHORT_INT:
    case HA_KEYTYPE_UINT24:
    case HA_KEYTYPE_ULONG_INT:
    case HA_KEYTYPE_ULONGLONG:
      return ordered::append_unsigned(key, fixed);
    case HA_KEYTYPE_FLOAT:
    case HA_KEYTYPE_DOUBLE:
      return ordered::append_float(key, fixed);
    case HA_KEYTYPE_VARBINARY1:
    case HA_KEYTYPE_VARBINARY2:
      return ordered::append_string(key, view(image + HA_KEY_BLOB_LENGTH, uint2korr(image)));
    case HA_KEYTYPE_VARTEXT1:
    case HA_KEYTYPE_VARTEXT2:
      return append_text(key, part, view(image + HA_KEY_BLOB_LENGTH, uint2korr(image)));
    case HA_KEYTYPE_TEXT: {
      // The image of a CHAR(n) is filled up with spaces beyond its n characters.
      CHARSET_INFO* collation = part.info->field->charset();
      const size_t characters = fixed.size() / collation->mbmaxlen;
      return append_text(
          key, part, fixed.substr(0, collation->charpos(fixed.begin(), fixed.end(), characters)));
    }
    default:
      // DECIMAL, the types with a time, BIT, INET6, UUID and BINARY are made to compare as bytes.
      key.append(fixed);
  }
}

void KeyCodec::append_text(std::string& key, const Part& part, View text) {
  CHARSET_INFO* collation = part.info->field->charset();
  if (!(collation->state & MY_CS_NOPAD)) {
    text = text.substr(0, collation->lengthsp(text.data(), text.size()));
  }
  for (const Level& level : part.levels) {
    const std::string weights = weigh(collation, level.flag, text);
    if (level.space.empty()) {
      ordered::append_string(key, weights);
    } else {
      ordered::append_padded(key, weights, level.space);
    }
  }
}

}  // namespace lostwax
