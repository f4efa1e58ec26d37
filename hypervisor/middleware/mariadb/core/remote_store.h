// SPDX-License-Identifier: GPL-2.0-only
// The store that the tables module keeps.
#pragma once

#include "core/pool.h"
#include "core/store.h"

namespace lostwax {

struct Usage {
  uint64_t quota_bytes = 0;
  uint64_t used_bytes = 0;
};

class RemoteStore final : public Store {
 public:
  // Connects at the first call, not here.
  explicit RemoteStore(Address address) : pool_(std::move(address), traffic_) {}

  Value get(const Caller&, Place) override;
  std::optional<size_t> find_taken(const Caller&, const std::vector<Place>&) override;
  Batch scan(const Caller&, const Scan&) override;
  uint32_t count(const Caller&, Space, const Range&, uint32_t most) override;
  uint64_t size(const Caller&, Space) override;
  void commit(const Caller&, const std::vector<Change>&) override;

  Usage usage(const Caller&);
  const Traffic& traffic() const { return traffic_; }

 private:
  Traffic traffic_;
  Pool pool_;
};

}  // namespace lostwax
