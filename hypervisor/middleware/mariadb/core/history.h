// SPDX-License-Identifier: GPL-2.0-only
// Snapshots of a store that keeps only its latest state.
//
// This server is the only writer, and knows what each key held before it changed it. So a reader
// first fetches from the store, and then asks the history to undo what has been committed since its
// snapshot. A commit is announced before it is sent, and so no fetch can see an unknown one.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>

#include "core/store.h"
#include "core/write_set.h"

namespace lostwax {

// Counts commits. A snapshot sees those up to its own moment.
using Moment = uint64_t;

class History {
 public:
  // While it lives, later commits leave their before-images.
  class Snapshot {
   public:
    explicit Snapshot(History&);
    Snapshot(const Snapshot&) = delete;
    Snapshot& operator=(const Snapshot&) = delete;
    ~Snapshot();

    Moment moment() const { return *place_; }

   private:
    History& history_;
    std::multiset<Moment>::iterator place_;
  };

  // Past `most_bytes` the oldest before-images go, and a read that needs them fails.
  explicit History(size_t most_bytes) : most_bytes_(most_bytes) {}
  void set_limit(size_t most_bytes) { most_bytes_ = most_bytes; }

  // Calls `send`, which commits `writes` to the store or throws.
  void record(const WriteSet& writes, const std::function<void()>& send);
  // A moment that no present snapshot sees.
  Moment tick();

  // These turn what has just been fetched into what the snapshot sees.
  void rewind(const Caller&, const Snapshot&, Place, Value& fetched);
  // `covered` is the part of the scan's range that the entries speak for.
  void rewind(const Caller&, const Snapshot&, const Scan&, const Range& covered,
              std::vector<Entry>& fetched);

  // Waits until the commits to the range that are under way have ended.
  void await(const Caller&, Space, const Range&);
  // Whether an ended commit may have touched the range since the snapshot.
  bool has_changed(const Snapshot&, Space, const Range&) const;
  // Throws if the snapshot has lost versions of the space.
  void check(const Snapshot&, Space) const;
  size_t bytes() const;

 private:
  // What a key held until each moment.
  using Versions = std::map<Moment, Value>;
  using Keys = std::map<std::string, Versions, std::less<>>;
  struct Past {
    Keys keys;
    // Snapshots before this lack versions.
    Moment horizon = 0;
  };
  struct Age {
    Moment moment;
    Space space;
    Keys::iterator key;
  };
  using Lock = std::unique_lock<std::mutex>;

  void keep(const WriteSet&);
  void trim();
  void await(Lock&, const Caller&, const std::function<bool(const WriteSet&)>& matters);
  const Keys& keys_since(Moment, Space) const;

  mutable std::mutex mutex_;
  std::condition_variable ended_;
  Moment now_ = 1;
  std::multiset<Moment> snapshots_;
  // The commits under way, by order of announcement.
  std::map<uint64_t, const WriteSet*> sending_;
  uint64_t announced_ = 0;
  std::map<Space, Past> pasts_;
  // Every version, oldest first.
  std::deque<Age> ages_;
  size_t bytes_ = 0;
  std::atomic<size_t> most_bytes_;
};

}  // namespace lostwax
