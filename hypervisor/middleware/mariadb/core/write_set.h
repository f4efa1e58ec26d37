// SPDX-License-Identifier: GPL-2.0-only
// What a transaction has written, in key order, and the way back to any earlier state of it.
#pragma once

#include <map>
#include <vector>

#include "core/bytes.h"

namespace lostwax {

struct Write {
  // The committed value, which cannot change while the transaction holds the key's lock.
  Value before;
  Value after;
};

class WriteSet {
 public:
  using Writes = std::map<std::string, Write, std::less<>>;
  using Mark = size_t;

  // `write.before` counts only at the first write of a key.
  void put(Space, View key, Write write);
  const Write* find(Space, View key) const;
  // The write in `range` that a walk meets first.
  const Writes::value_type* first(Space, const Range& range, Direction) const;
  // How many keys the space gains.
  int64_t growth(Space) const;

  Mark mark() const { return undo_.size(); }
  void roll_back(Mark);
  // Forgets the writes of a space that is gone. Marks stay valid.
  void forget(Space);

  // None of the spaces is empty.
  const std::map<Space, Writes>& spaces() const { return spaces_; }
  size_t bytes() const { return bytes_; }

 private:
  struct Undo {
    // None if the space has been forgotten.
    std::optional<Space> space;
    Writes::iterator write;
    bool was_first;
    Value earlier;
    size_t earlier_bytes;
  };

  std::map<Space, Writes> spaces_;
  std::vector<Undo> undo_;
  size_t bytes_ = 0;
};

}  // namespace lostwax
