// SPDX-License-Identifier: GPL-2.0-only
// Locks on ranges of keys. A row's lock is the range of its one key, and a scan's lock grows with
// it and covers the gaps, so that it keeps phantoms out and takes no memory for each row.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "core/bytes.h"
#include "core/caller.h"

namespace lostwax {

enum class LockMode { Shared, Exclusive };

// A set of keys, as ranges that do not touch.
class RangeSet {
 public:
  void add(const Range&);
  // Does nothing if the range has been joined with another.
  void remove(const Range&);
  bool covers(const Range&) const;
  bool overlaps(const Range&) const;
  size_t bytes() const { return bytes_; }

 private:
  // Upper ends by lower ends.
  using Ranges = std::map<std::string, std::optional<std::string>>;

  Ranges::iterator erase(Ranges::iterator);

  Ranges ranges_;
  size_t bytes_ = 0;
};

class Locks {
 public:
  // A transaction. Only its own thread uses it.
  class Owner {
   public:
    size_t bytes() const { return bytes_; }

   private:
    friend Locks;
    std::set<Space> spaces_;
    size_t bytes_ = 0;
  };

  struct Wish {
    Space space;
    Range range;
    LockMode mode;
  };

  enum class Outcome { Had, Won, Refused };

  // Waits in order of arrival. Throws at a time-out, or if the wait would close a cycle.
  Outcome acquire(const Caller&, Owner&, const Wish&);
  Outcome try_acquire(Owner&, const Wish&);
  // Takes back a wish that was Won.
  void release(Owner&, const Wish&);
  void release_space(Owner&, Space);
  void release_all(Owner&);
  size_t waiting() const;

 private:
  struct Held {
    RangeSet shared;
    RangeSet exclusive;

    RangeSet& of(LockMode mode) { return mode == LockMode::Shared ? shared : exclusive; }
    bool blocks(const Wish&) const;
  };
  struct Waiter {
    const Owner* owner;
    const Wish* wish;
  };

  Outcome grant_if_free(Owner&, const Wish&);
  std::vector<const Owner*> blockers(const Owner&, const Wish&) const;
  bool is_deadlocked(const Owner&, const Wish&) const;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Space, std::map<const Owner*, Held>> held_;
  std::list<Waiter> waiters_;
};

}  // namespace lostwax
