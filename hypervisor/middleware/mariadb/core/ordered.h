// SPDX-License-Identifier: GPL-2.0-only
// Encodings whose bytes sort as their values do. None is a prefix of another of its kind, so the
// parts of a key can be joined, and a descending part is its bytes inverted.
#pragma once

#include "core/bytes.h"

namespace lostwax::ordered {

// The numbers are little-endian, of any width.
void append_unsigned(std::string& key, View number);
void append_signed(std::string& key, View number);
void append_float(std::string& key, View number);

// A string that sorts before its extensions.
void append_string(std::string& key, View string);

// Collation weights that compare as if `space`, the weight of one, followed without end.
void append_padded(std::string& key, View weights, View space);

void invert(std::string& key, size_t from);

std::string from_u64(uint64_t number);
uint64_t to_u64(View key);

}  // namespace lostwax::ordered
