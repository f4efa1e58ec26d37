// SPDX-License-Identifier: GPL-2.0-only
// One connection to the module.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
// This needs sys/socket.h first.
#include <linux/vm_sockets.h>

#include <array>
#include <atomic>

#include "core/caller.h"
#include "core/wire.h"

namespace lostwax {

struct Address {
  // "vsock:CID:PORT" or "unix:PATH".
  static std::optional<Address> parse(const std::string& text);

  std::string text;
  union {
    sockaddr any;
    sockaddr_vm vsock;
    sockaddr_un local;
  };
};

struct Traffic {
  std::atomic<uint64_t> round_trips{0};
  std::atomic<uint64_t> bytes_sent{0};
  std::atomic<uint64_t> bytes_received{0};
  std::atomic<uint64_t> commits{0};
  std::atomic<uint64_t> reconnects{0};
};

// The connection is lost, or was never made. Another may do better.
struct Broken {
  std::string cause;
};

// After any exception the link is of no more use. A silent module is waited for, like a slow disk,
// until the caller is killed or `deadline` has passed.
class Link {
 public:
  Link(const Address&, Traffic&);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Returns only if all of the request has left.
  void send(const Caller&, Request&);
  Reply receive(const Caller&, Clock::time_point deadline = Clock::time_point::max());

 private:
  size_t read_some(const Caller&, Clock::time_point deadline, char* to, size_t size);

  int socket_;
  Traffic& traffic_;
  // Takes the length, and with it all of a short reply.
  std::array<char, 16 << 10> head_;
};

}  // namespace lostwax
