// SPDX-License-Identifier: GPL-2.0-only
// The connections to the module, which come back by themselves when it has been replaced.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "core/link.h"

namespace lostwax {

class Pool {
 public:
  Pool(Address, Traffic&);

  // The reply's status is Ok; any other is thrown.
  Reply ask(const Caller&, Request&);

  // The same for a commit, whose count and changes `append_changes` adds. It is applied at most
  // once, however often it has to be sent.
  void commit(const Caller&, const std::function<void(Request&)>& append_changes);

 private:
  // The module remembers the last serial that it applied on each lane.
  struct Lane {
    uint16_t number;
    uint64_t serial = 0;
    std::optional<Link> link;
    bool has_connected = false;
  };
  struct Return {
    Pool* pool;
    void operator()(Lane*) const;
  };
  using Lease = std::unique_ptr<Lane, Return>;

  Lease lease(const Caller&);
  Reply exchange(const Caller&, Lane&, Request&, bool& is_unanswered);
  void connect(const Caller&, Lane&);
  void settle_doubts(const Caller&, Link&);
  Clock::duration patience(const Caller&) const;

  const Address address_;
  Traffic& traffic_;
  // Tells this run of the server from any other that reaches the same store.
  const uint64_t claim_;
  std::atomic<bool> has_claimed_{false};

  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> idle_;
  // Commits that were given up, as lane and the serial that overtakes them.
  std::vector<std::pair<uint16_t, uint64_t>> doubts_;
};

}  // namespace lostwax
