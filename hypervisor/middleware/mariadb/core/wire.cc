// SPDX-License-Identifier: GPL-2.0-only
#include "core/wire.h"

#include <endian.h>

#include "core/error.h"

namespace lostwax {
namespace {

// Below this a copy is cheaper than a piece of its own. A write takes only IOV_MAX pieces.
constexpr size_t kLeastBorrowed = 4096;

}  // namespace

Request::Request(Op op) {
  fields_.reserve(256);
  u32(0).u8(static_cast<uint8_t>(op));
}

Request& Request::put(uint64_t number, size_t width) {
  number = htole64(number);
  fields_.append(reinterpret_cast<const char*>(&number), width);
  return *this;
}

Request& Request::bytes(View bytes) {
  u32(static_cast<uint32_t>(bytes.size()));
  if (bytes.size() < kLeastBorrowed) {
    fields_.append(bytes);
  } else {
    borrowed_.emplace_back(fields_.size(), bytes);
  }
  return *this;
}

std::vector<iovec> Request::pieces() {
  std::vector<iovec> pieces;
  size_t at = 0;
  size_t size = fields_.size() - sizeof(uint32_t);
  for (const auto& [offset, bytes] : borrowed_) {
    pieces.push_back({&fields_[at], offset - at});
    pieces.push_back({const_cast<char*>(bytes.data()), bytes.size()});
    at = offset;
    size += bytes.size();
  }
  if (at < fields_.size()) pieces.push_back({&fields_[at], fields_.size() - at});
  const uint32_t length = htole32(static_cast<uint32_t>(size));
  std::memcpy(fields_.data(), &length, sizeof length);
  return pieces;
}

Reply::Reply(Bytes frame) : frame_(std::move(frame)), status_(static_cast<Status>(u8())) {}

size_t Reply::advance(size_t size) {
  if (size > frame_.size() - at_) throw Error(Fault::Module, "the tables module's reply is short");
  at_ += size;
  return at_ - size;
}

uint64_t Reply::number(size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, frame_.view().data() + advance(width), width);
  return le64toh(number);
}

Bytes Reply::bytes() {
  const size_t size = u32();
  return frame_.slice(advance(size), size);
}

}  // namespace lostwax
