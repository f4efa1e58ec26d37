// SPDX-License-Identifier: GPL-2.0-only
#include "core/ordered.h"

#include <algorithm>

namespace lostwax::ordered {
namespace {

// Strings go in chunks of this size, each followed by a byte that tells about the rest.
constexpr size_t kChunk = 12;
constexpr char kSign = '\x80';

// How the rest of a padded string compares with spaces.
enum Rest : char { kBelowSpaces = 1, kSpaces, kAboveSpaces };

}  // namespace

void append_unsigned(std::string& key, View number) { key.append(number.rbegin(), number.rend()); }

void append_signed(std::string& key, View number) {
  const size_t start = key.size();
  append_unsigned(key, number);
  key[start] ^= kSign;
}

void append_float(std::string& key, View number) {
  const size_t start = key.size();
  append_unsigned(key, number);
  if (key[start] == kSign && key.find_first_not_of('\0', start + 1) == View::npos) {
    return;  // -0, which as it stands is the code of +0.
  }
  if (key[start] & kSign) {
    invert(key, start);
  } else {
    key[start] ^= kSign;
  }
}

void append_string(std::string& key, View string) {
  for (; string.size() > kChunk; string.remove_prefix(kChunk)) {
    key.append(string.substr(0, kChunk)).push_back(kChunk + 1);
  }
  key.append(string).append(kChunk - string.size(), '\0');
  key.push_back(static_cast<char>(string.size()));
}

void append_padded(std::string& key, View weights, View space) {
  const auto padding = [&](size_t at) { return space[at % space.size()]; };
  size_t differs = 0;
  for (size_t end = kChunk;; end += kChunk) {
    key.append(weights.substr(end - kChunk, kChunk));
    for (size_t at = weights.size(); at < end; ++at) key.push_back(padding(at));

    differs = std::max(differs, end);
    while (differs < weights.size() && weights[differs] == padding(differs)) ++differs;
    if (differs >= weights.size()) return key.push_back(kSpaces);
    const bool is_below =
        static_cast<uint8_t>(weights[differs]) < static_cast<uint8_t>(padding(differs));
    key.push_back(is_below ? kBelowSpaces : kAboveSpaces);
  }
}

void invert(std::string& key, size_t from) {
  for (size_t at = from; at < key.size(); ++at) key[at] = static_cast<char>(~key[at]);
}

std::string from_u64(uint64_t number) {
  std::string key(sizeof number, '\0');
  for (auto byte = key.rbegin(); byte != key.rend(); ++byte, number >>= 8) {
    *byte = static_cast<char>(number);
  }
  return key;
}

uint64_t to_u64(View key) {
  uint64_t number = 0;
  for (const char byte : key) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

}  // namespace lostwax::ordered
