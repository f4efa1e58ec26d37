// SPDX-License-Identifier: GPL-2.0-only
// Byte strings, and ranges of keys.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lostwax {

using View = std::string_view;

// Names one ordered map of the store.
using Space = uint64_t;

// Immutable bytes that share their buffer, so that a big row is never copied on its way.
class Bytes {
 public:
  Bytes() = default;

  // `fill` is given `size` uninitialized bytes.
  template <typename Fill>
  static Bytes make(size_t size, Fill fill) {
    Bytes bytes;
    bytes.buffer_.reset(new char[size]);
    bytes.capacity_ = size;
    bytes.view_ = {bytes.buffer_.get(), size};
    fill(bytes.buffer_.get());
    return bytes;
  }

  static Bytes copy(View view) {
    return make(view.size(), [&](char* to) { view.copy(to, view.size()); });
  }

  Bytes slice(size_t offset, size_t size) const {
    Bytes part = *this;
    part.view_ = view_.substr(offset, size);
    return part;
  }

  // The same bytes for keeping: a small slice would pin a whole reply.
  Bytes compact() const { return size() < capacity_ / 2 ? copy(view_) : *this; }

  View view() const { return view_; }
  size_t size() const { return view_.size(); }

 private:
  std::shared_ptr<char[]> buffer_;
  size_t capacity_ = 0;
  View view_;
};

// What a key holds, if it is there.
using Value = std::optional<Bytes>;

// The least key above `key`.
inline std::string after(View key) {
  std::string next;
  next.reserve(key.size() + 1);
  next.append(key).push_back('\0');
  return next;
}

// The least key above all that start with `prefix`, if there is one.
inline std::optional<std::string> after_prefix(View prefix) {
  const size_t last = prefix.find_last_not_of('\xff');
  if (last == View::npos) return std::nullopt;
  std::string next(prefix.substr(0, last + 1));
  next.back() = static_cast<char>(static_cast<uint8_t>(next.back()) + 1);
  return next;
}

enum class Direction { Forward, Backward };

// The keys from `lower` up to, but without, `upper`. The default is all keys.
struct Range {
  std::string lower;
  std::optional<std::string> upper;

  static Range point(View key) { return {std::string(key), after(key)}; }
  static Range prefix(View prefix) { return {std::string(prefix), after_prefix(prefix)}; }
  static Range none() { return {"", ""}; }

  bool is_empty() const { return upper && *upper <= lower; }
  bool ends_above(View key) const { return !upper || key < *upper; }
  bool contains(View key) const { return key >= lower && ends_above(key); }
  bool overlaps(const Range& other) const {
    return ends_above(other.lower) && other.ends_above(lower);
  }

  // What a walk has covered when it has come to `key`.
  Range through(View key, Direction direction) const {
    if (direction == Direction::Forward) return {lower, after(key)};
    return {std::string(key), upper};
  }

  // Leaves what remains of a walk that has come to `key`.
  void pass(View key, Direction direction) {
    if (direction == Direction::Forward) {
      lower.assign(key).push_back('\0');
    } else {
      upper = key;
    }
  }
};

}  // namespace lostwax
