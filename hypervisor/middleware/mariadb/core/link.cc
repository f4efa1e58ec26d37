// SPDX-License-Identifier: GPL-2.0-only
#include "core/link.h"

#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <system_error>

#include "core/error.h"
#include "core/store.h"

namespace lostwax {
namespace {

// Linux's default of 256 KiB would make a big row wait for credit, which costs crossings.
constexpr uint64_t kVsockBuffer = 4 << 20;
// A reply ends with the entry that passes the limit of 4 MiB.
constexpr size_t kMostReplyBytes = 2 * kMostValueBytes + (8 << 20);
// Longer than a commit takes, so that KILL leaves one in doubt only when the module has stalled.
constexpr timeval kSocketPoll{1, 0};

Broken broken_by_errno() { return {std::generic_category().message(errno)}; }

bool parse_number(View text, unsigned& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

bool strip(View& text, View prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Returns if the failed call is to be made again.
void check_stall(const Caller& caller, Clock::time_point deadline) {
  if (errno != EAGAIN && errno != EINTR) throw broken_by_errno();
  if (caller.is_killed()) throw Error(Fault::Killed);
  if (Clock::now() >= deadline) throw Broken{"no answer"};
}

}  // namespace

std::optional<Address> Address::parse(const std::string& text) {
  Address address{text, {}};
  View rest = text;
  if (strip(rest, "unix:")) {
    address.local = {AF_UNIX, {}};
    if (rest.empty() || rest.size() >= sizeof address.local.sun_path) return std::nullopt;
    rest.copy(address.local.sun_path, rest.size());
    return address;
  }
  if (!strip(rest, "vsock:")) return std::nullopt;
  address.vsock = {};
  address.vsock.svm_family = AF_VSOCK;
  const size_t colon = rest.find(':');
  if (colon == View::npos || !parse_number(rest.substr(0, colon), address.vsock.svm_cid) ||
      !parse_number(rest.substr(colon + 1), address.vsock.svm_port)) {
    return std::nullopt;
  }
  return address;
}

Link::Link(const Address& address, Traffic& traffic)
    : socket_(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)), traffic_(traffic) {
  if (socket_ < 0) throw broken_by_errno();
  const bool is_vsock = address.any.sa_family == AF_VSOCK;
  if (is_vsock) {
    for (const int option : {SO_VM_SOCKETS_BUFFER_MAX_SIZE, SO_VM_SOCKETS_BUFFER_SIZE}) {
      setsockopt(socket_, AF_VSOCK, option, &kVsockBuffer, sizeof kVsockBuffer);
    }
  }
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket_, SOL_SOCKET, option, &kSocketPoll, sizeof kSocketPoll);
  }
  if (connect(socket_, &address.any, is_vsock ? sizeof address.vsock : sizeof address.local) < 0) {
    const Broken broken = broken_by_errno();
    close(socket_);
    throw broken;
  }
}

Link::~Link() { close(socket_); }

void Link::send(const Caller& caller, Request& request) {
  std::vector<iovec> pieces = request.pieces();
  for (size_t first = 0; first < pieces.size();) {
    msghdr message{};
    message.msg_iov = &pieces[first];
    message.msg_iovlen = std::min<size_t>(pieces.size() - first, IOV_MAX);
    const ssize_t sent = sendmsg(socket_, &message, MSG_NOSIGNAL);
    if (sent < 0) {
      check_stall(caller, Clock::time_point::max());
      continue;
    }
    auto left = static_cast<size_t>(sent);
    traffic_.bytes_sent += left;
    while (first < pieces.size() && pieces[first].iov_len <= left) left -= pieces[first++].iov_len;
    if (left > 0) {
      pieces[first].iov_base = static_cast<char*>(pieces[first].iov_base) + left;
      pieces[first].iov_len -= left;
    }
  }
  ++traffic_.round_trips;
}

// Never with MSG_WAITALL, which vsock fails with ENOMEM for a size that passes its buffer.
size_t Link::read_some(const Caller& caller, Clock::time_point deadline, char* to, size_t size) {
  for (;;) {
    const ssize_t received = recv(socket_, to, size, 0);
    if (received == 0) throw Broken{"it closed the connection"};
    if (received > 0) return static_cast<size_t>(received);
    check_stall(caller, deadline);
  }
}

Reply Link::receive(const Caller& caller, Clock::time_point deadline) {
  uint32_t length;
  size_t have = 0;
  while (have < sizeof length) {
    have += read_some(caller, deadline, &head_[have], head_.size() - have);
  }
  std::memcpy(&length, head_.data(), sizeof length);
  length = le32toh(length);
  have -= sizeof length;
  if (length > kMostReplyBytes || length < have) throw Broken{"it speaks another protocol"};

  traffic_.bytes_received += sizeof length + length;
  return Reply(Bytes::make(length, [&](char* frame) {
    std::memcpy(frame, &head_[sizeof length], have);
    while (have < length) {
      have += read_some(caller, deadline, frame + have, length - have);
    }
  }));
}

}  // namespace lostwax
