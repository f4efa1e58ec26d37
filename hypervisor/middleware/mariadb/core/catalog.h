// SPDX-License-Identifier: GPL-2.0-only
// The tables by name. Each change to it is one commit, together with what it frees.
#pragma once

#include <map>

#include "core/table.h"

namespace lostwax {

class Catalog {
 public:
  // Reads the store at the first call, not here.
  Catalog(Store& store, History& history) : store_(store), history_(history) {}

  std::shared_ptr<Table> find(const Caller&, const std::string& name);
  std::shared_ptr<Table> create(const Caller&, const std::string& name, Slot slots,
                                bool is_temporary, uint64_t counter);
  // Nobody else may be using the table.
  void rename(const Caller&, const std::string& from, const std::string& to);
  void truncate(const Caller&, Table&);
  void drop(const Caller&, const std::string& name);
  void drop_all(const Caller&, const std::string& prefix);
  bool is_loaded() const { return is_loaded_; }

  // The value of the table's record, whose key is its name, in kSpace.
  static std::string record(const Table&, uint64_t counter);
  static constexpr Space kSpace = 0;

 private:
  using Tables = std::map<std::string, std::shared_ptr<Table>>;

  void load(const Caller&);
  void commit(const Caller&, const std::vector<Change>&);
  void drop(const Caller&, const std::vector<std::string>& names);
  Tables::iterator entry(const std::string& name);

  Store& store_;
  History& history_;
  // Held through the crossings: they are few, and the server keeps its tables open.
  std::mutex mutex_;
  std::atomic<bool> is_loaded_{false};
  bool has_swept_ = false;
  Tables tables_;
  // The spaces of id 0 are the catalog's.
  uint64_t next_id_ = 1;
};

}  // namespace lostwax
