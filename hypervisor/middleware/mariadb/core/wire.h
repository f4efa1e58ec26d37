// SPDX-License-Identifier: GPL-2.0-only
// The framing of the tables protocol.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "core/bytes.h"

namespace lostwax {

enum class Op : uint8_t { Hello = 1, Get, Scan, Count, Commit, Usage };
enum class Status : uint8_t { Ok, Exists, Full, Superseded, Busy, Invalid, Failed };

class Request {
 public:
  explicit Request(Op op);

  Request& u8(uint8_t number) { return put(number, 1); }
  Request& u16(uint16_t number) { return put(number, 2); }
  Request& u32(uint32_t number) { return put(number, 4); }
  Request& u64(uint64_t number) { return put(number, 8); }
  // Long bytes are not copied, and must outlive the request.
  Request& bytes(View bytes);

  // The whole frame, for one write.
  std::vector<iovec> pieces();

 private:
  Request& put(uint64_t number, size_t width);

  std::string fields_;
  // Each with the offset in `fields_` at which it belongs.
  std::vector<std::pair<size_t, View>> borrowed_;
};

// Reading past the end throws.
class Reply {
 public:
  // `frame` is what follows the length.
  explicit Reply(Bytes frame);

  Status status() const { return status_; }
  uint8_t u8() { return static_cast<uint8_t>(number(1)); }
  uint32_t u32() { return static_cast<uint32_t>(number(4)); }
  uint64_t u64() { return number(8); }
  Bytes bytes();
  // A flag, and the bytes if it is set.
  Value value() { return u8() ? Value(bytes()) : std::nullopt; }

 private:
  uint64_t number(size_t width);
  size_t advance(size_t size);

  Bytes frame_;
  size_t at_ = 0;
  Status status_;
};

}  // namespace lostwax
