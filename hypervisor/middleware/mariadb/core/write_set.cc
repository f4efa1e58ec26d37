// SPDX-License-Identifier: GPL-2.0-only
#include "core/write_set.h"

namespace lostwax {
namespace {

// The map's node, the undo record, and the commit's change.
constexpr size_t kWriteOverhead = 320;

size_t size_of(const Value& value) { return value ? value->size() : 0; }

}  // namespace

void WriteSet::put(Space space, View key, Write write) {
  const auto [entry, is_first] = spaces_[space].try_emplace(std::string(key));
  Write& kept = entry->second;
  undo_.push_back({space, entry, is_first, std::move(kept.after), bytes_});
  if (is_first && write.before) {
    kept.before = write.before->compact();
    bytes_ += kept.before->size();
  }
  kept.after = std::move(write.after);
  bytes_ += kWriteOverhead + key.size() + size_of(kept.after);
}

const Write* WriteSet::find(Space space, View key) const {
  const auto writes = spaces_.find(space);
  if (writes == spaces_.end()) return nullptr;
  const auto write = writes->second.find(key);
  return write == writes->second.end() ? nullptr : &write->second;
}

const WriteSet::Writes::value_type* WriteSet::first(Space space, const Range& range,
                                                    Direction direction) const {
  const auto found = spaces_.find(space);
  if (found == spaces_.end()) return nullptr;
  const Writes& writes = found->second;
  if (direction == Direction::Forward) {
    const auto write = writes.lower_bound(range.lower);
    return write != writes.end() && range.ends_above(write->first) ? &*write : nullptr;
  }
  auto write = range.upper ? writes.lower_bound(*range.upper) : writes.end();
  return write != writes.begin() && (--write)->first >= range.lower ? &*write : nullptr;
}

int64_t WriteSet::growth(Space space) const {
  const auto writes = spaces_.find(space);
  if (writes == spaces_.end()) return 0;
  int64_t growth = 0;
  for (const auto& [key, write] : writes->second) {
    growth += write.after.has_value() - write.before.has_value();
  }
  return growth;
}

void WriteSet::roll_back(Mark mark) {
  for (; undo_.size() > mark; undo_.pop_back()) {
    Undo& undo = undo_.back();
    bytes_ = undo.earlier_bytes;
    if (!undo.space) continue;
    if (!undo.was_first) {
      undo.write->second.after = std::move(undo.earlier);
      continue;
    }
    Writes& writes = spaces_.at(*undo.space);
    writes.erase(undo.write);
    if (writes.empty()) spaces_.erase(*undo.space);
  }
}

void WriteSet::forget(Space space) {
  if (spaces_.erase(space) == 0) return;
  for (Undo& undo : undo_) {
    if (undo.space == space) undo.space.reset();
  }
}

}  // namespace lostwax
