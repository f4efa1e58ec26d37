// SPDX-License-Identifier: GPL-2.0-only
#include "core/pool.h"

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "core/error.h"

namespace lostwax {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostLanes = 64;
constexpr uint16_t kVersion = 1;
constexpr uint32_t kMagic = 'L' | 'W' << 8 | 'X' << 16 | 'T' << 24;
// A module that has never answered is more likely turned off than restarting.
constexpr Clock::duration kFirstPatience = 3s;

uint64_t random_claim() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

Reply checked(Reply reply) {
  switch (reply.status()) {
    case Status::Ok:
      return reply;
    case Status::Exists:
      throw Error(Fault::Duplicate);
    case Status::Full:
      throw Error(Fault::Full);
    case Status::Busy:
      throw Broken{"another MariaDB server is using it"};
    case Status::Superseded:
      throw Error(Fault::Module,
                  "another MariaDB server has used the tables since this one started. Stop that "
                  "one, and restart this one");
    case Status::Invalid:
    case Status::Failed:
      throw Error(Fault::Module, "the tables module says: " + std::string(reply.bytes().view()));
  }
  throw Broken{"it speaks another protocol"};
}

}  // namespace

Pool::Pool(Address address, Traffic& traffic)
    : address_(std::move(address)), traffic_(traffic), claim_(random_claim()) {}

Reply Pool::ask(const Caller& caller, Request& request) {
  bool is_unanswered = false;
  return exchange(caller, *lease(caller), request, is_unanswered);
}

void Pool::commit(const Caller& caller, const std::function<void(Request&)>& append_changes) {
  const Lease lane = lease(caller);
  Request request(Op::Commit);
  append_changes(request.u16(lane->number).u64(++lane->serial));
  bool is_unanswered = false;
  try {
    exchange(caller, *lane, request, is_unanswered);
  } catch (...) {
    if (!is_unanswered) throw;
    const std::lock_guard lock(mutex_);
    doubts_.emplace_back(lane->number, ++lane->serial);
    throw Error(Fault::InDoubt,
                "the tables module did not answer a commit, which it has applied whole or not at "
                "all. Look which when it is back");
  }
  ++traffic_.commits;
}

Pool::Lease Pool::lease(const Caller& caller) {
  std::unique_lock lock(mutex_);
  while (idle_.empty() && lanes_.size() == kMostLanes) {
    returned_.wait_for(lock, kKillPoll);
    if (idle_.empty() && caller.is_killed()) throw Error(Fault::Killed);
  }
  if (idle_.empty()) {
    lanes_.push_back(std::make_unique<Lane>());
    lanes_.back()->number = static_cast<uint16_t>(lanes_.size() - 1);
    idle_.push_back(lanes_.back().get());
  }
  Lease lane(idle_.back(), {this});
  idle_.pop_back();
  return lane;
}

void Pool::Return::operator()(Lane* lane) const {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(lane);
  pool->returned_.notify_one();
}

Clock::duration Pool::patience(const Caller& caller) const {
  const Clock::duration patience = caller.module_patience();
  return has_claimed_ || caller.needs_module() ? patience : std::min(patience, kFirstPatience);
}

Reply Pool::exchange(const Caller& caller, Lane& lane, Request& request, bool& is_unanswered) {
  std::optional<Clock::time_point> deadline;
  for (Clock::duration pause = 2ms;; pause = std::min<Clock::duration>(2 * pause, kKillPoll)) {
    const bool was_connected = lane.link.has_value();
    try {
      if (!was_connected) connect(caller, lane);
      settle_doubts(caller, *lane.link);
      lane.link->send(caller, request);
      is_unanswered = true;
      Reply reply = lane.link->receive(caller);
      is_unanswered = false;
      return checked(std::move(reply));
    } catch (const Broken& broken) {
      lane.link.reset();
      if (!deadline) deadline = Clock::now() + patience(caller);
      // An idle connection may have died long ago, and says nothing of the module of today.
      if (was_connected) continue;
      if (Clock::now() >= *deadline) {
        throw Error(Fault::Unreachable,
                    "no tables module at " + address_.text + " (" + broken.cause +
                        "). Ask the operator whether it is on for this instance");
      }
    } catch (const Error& error) {
      if (error.fault != Fault::Duplicate && error.fault != Fault::Full) lane.link.reset();
      throw;
    } catch (...) {
      lane.link.reset();
      throw;
    }
    if (caller.is_killed()) throw Error(Fault::Killed);
    std::this_thread::sleep_for(pause);
  }
}

void Pool::connect(const Caller& caller, Lane& lane) {
  Link& link = lane.link.emplace(address_, traffic_);
  // Only a server that knows nothing of the tables yet may take them over from another.
  Request hello(Op::Hello);
  link.send(caller, hello.u32(kMagic).u16(kVersion).u64(claim_).u8(!has_claimed_));
  checked(link.receive(caller, Clock::now() + patience(caller)));
  has_claimed_ = true;
  if (std::exchange(lane.has_connected, true)) ++traffic_.reconnects;
}

// A commit that was given up may still be on its way, while its locks are gone. An empty commit
// with a higher serial comes either after it, or in its stead.
void Pool::settle_doubts(const Caller& caller, Link& link) {
  std::unique_lock lock(mutex_);
  while (!doubts_.empty()) {
    const auto doubt = doubts_.back();
    lock.unlock();
    Request fence(Op::Commit);
    link.send(caller, fence.u16(doubt.first).u64(doubt.second).u32(0));
    Reply reply = link.receive(caller);
    lock.lock();
    const auto open = std::find(doubts_.begin(), doubts_.end(), doubt);
    // If another thread has settled it, the lane may have moved on, and this fence be refused.
    if (open == doubts_.end()) continue;
    checked(std::move(reply));
    doubts_.erase(open);
  }
}

}  // namespace lostwax
