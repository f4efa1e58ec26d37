// SPDX-License-Identifier: GPL-2.0-only
#include "core/remote_store.h"

#include "core/error.h"

namespace lostwax {
namespace {

constexpr uint8_t kWithoutValues = 1;
constexpr uint8_t kBackward = 1;
constexpr uint8_t kHasUpper = 2;
constexpr uint8_t kFollow = 4;
// Only a commit may be longer than 16 MiB.
constexpr size_t kMostGetBytes = 8 << 20;

void append_range(Request& request, uint8_t flags, const Range& range) {
  request.u8(flags | (range.upper ? kHasUpper : 0)).bytes(range.lower);
  if (range.upper) request.bytes(*range.upper);
}

}  // namespace

Value RemoteStore::get(const Caller& caller, Place place) {
  Request request(Op::Get);
  Reply reply = pool_.ask(caller, request.u8(0).u32(1).u64(place.space).bytes(place.key));
  reply.u32();
  return reply.value();
}

std::optional<size_t> RemoteStore::find_taken(const Caller& caller,
                                              const std::vector<Place>& places) {
  for (size_t first = 0; first < places.size();) {
    uint32_t asked = 0;
    for (size_t bytes = 0; first + asked < places.size() && bytes < kMostGetBytes; ++asked) {
      bytes += sizeof(Place) + places[first + asked].key.size();
    }
    Request request(Op::Get);
    request.u8(kWithoutValues).u32(asked);
    for (size_t at = first; at < first + asked; ++at) {
      request.u64(places[at].space).bytes(places[at].key);
    }
    Reply reply = pool_.ask(caller, request);
    const uint32_t answered = reply.u32();
    if (answered == 0 || answered > asked) {
      throw Error(Fault::Module, "the tables module's reply does not fit the request");
    }
    for (const size_t end = first + answered; first < end; ++first) {
      if (reply.u8()) return first;
    }
  }
  return std::nullopt;
}

Batch RemoteStore::scan(const Caller& caller, const Scan& scan) {
  Request request(Op::Scan);
  const bool is_backward = scan.direction == Direction::Backward;
  append_range(request.u64(scan.space), (is_backward ? kBackward : 0) | (scan.rows ? kFollow : 0),
               scan.range);
  if (scan.rows) request.u64(*scan.rows);
  Reply reply = pool_.ask(caller, request.u32(scan.most_entries).u32(scan.most_bytes));

  Batch batch;
  batch.has_more = reply.u8();
  const uint32_t count = reply.u32();
  batch.entries.reserve(std::min(count, scan.most_entries));
  for (uint32_t at = 0; at < count; ++at) {
    batch.entries.push_back(
        {reply.bytes(), reply.bytes(), scan.rows ? reply.value() : std::nullopt});
  }
  batch.has_more &= count > 0;
  return batch;
}

uint32_t RemoteStore::count(const Caller& caller, Space space, const Range& range, uint32_t most) {
  Request request(Op::Count);
  append_range(request.u64(space), 0, range);
  return pool_.ask(caller, request.u32(most)).u32();
}

uint64_t RemoteStore::size(const Caller& caller, Space space) {
  Request request(Op::Usage);
  Reply reply = pool_.ask(caller, request.u32(1).u64(space));
  reply.u64();
  reply.u64();
  return reply.u64();
}

Usage RemoteStore::usage(const Caller& caller) {
  Request request(Op::Usage);
  Reply reply = pool_.ask(caller, request.u32(0));
  return {reply.u64(), reply.u64()};
}

void RemoteStore::commit(const Caller& caller, const std::vector<Change>& changes) {
  pool_.commit(caller, [&](Request& request) {
    request.u32(static_cast<uint32_t>(changes.size()));
    for (const Change& change : changes) {
      request.u8(change.kind).u64(change.space);
      if (change.kind != Change::Drop) request.bytes(change.key);
      if (change.kind == Change::Put || change.kind == Change::Insert) request.bytes(change.value);
    }
  });
}

}  // namespace lostwax
