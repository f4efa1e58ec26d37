// SPDX-License-Identifier: GPL-2.0-only
#include "core/catalog.h"

#include "core/error.h"
#include "core/ordered.h"

namespace lostwax {
namespace {

// Also names the encodings of the table's keys and rows.
constexpr uint64_t kFormat = 1;

// A record is these, as big-endian u64s.
enum Field { kFormatField, kId, kSlots, kIsTemporary, kCounter, kFields };

uint64_t field(View record, Field field) {
  return ordered::to_u64(record.substr(field * sizeof(uint64_t), sizeof(uint64_t)));
}

std::shared_ptr<Table> parse(View name, View record) {
  if (record.size() != kFields * sizeof(uint64_t) || field(record, kFormatField) != kFormat ||
      field(record, kSlots) > kMostSlots) {
    throw Error(Fault::Module, "a later version of this engine has written " + std::string(name) +
                                   ". Upgrade mariadb-plugin-lostwax");
  }
  auto table = std::make_shared<Table>(field(record, kId), field(record, kSlots),
                                       field(record, kIsTemporary));
  table->recorded_counter = field(record, kCounter);
  table->counter.reset(table->recorded_counter);
  return table;
}

void add_drops(std::vector<Change>& changes, const Table& table) {
  for (Slot slot = 0; slot < table.slots; ++slot) {
    changes.push_back({Change::Drop, table.space(slot)});
  }
}

}  // namespace

std::string Catalog::record(const Table& table, uint64_t counter) {
  std::string record;
  for (const uint64_t field :
       {kFormat, table.id, uint64_t{table.slots}, uint64_t{table.is_temporary}, counter}) {
    record += ordered::from_u64(field);
  }
  return record;
}

void Catalog::load(const Caller& caller) {
  if (is_loaded_) return;
  // After a commit in doubt the names are read again, while the tables in use must stay the same.
  std::map<uint64_t, std::shared_ptr<Table>> known;
  for (const auto& [name, table] : tables_) known.emplace(table->id, table);

  Tables tables;
  Scan scan{kSpace, {}};
  scan.most_entries = ~0U;
  for (bool has_more = true; has_more;) {
    const Batch batch = store_.scan(caller, scan);
    for (const Entry& entry : batch.entries) {
      const std::string name(entry.key.view());
      std::shared_ptr<Table> table = parse(name, entry.value.view());
      table = known.try_emplace(table->id, table).first->second;
      if (table->name != name) table->name = name;
      next_id_ = std::max(next_id_, table->id + 1);
      tables.emplace(name, table);
      scan.range.pass(name, scan.direction);
    }
    has_more = batch.has_more;
  }
  tables_ = std::move(tables);

  if (!has_swept_) {
    std::vector<std::string> left_by_a_crash;
    for (const auto& [name, table] : tables_) {
      if (table->is_temporary) left_by_a_crash.push_back(name);
    }
    drop(caller, left_by_a_crash);
    has_swept_ = true;
  }
  is_loaded_ = true;
}

void Catalog::commit(const Caller& caller, const std::vector<Change>& changes) {
  try {
    store_.commit(caller, changes);
  } catch (const Error& error) {
    if (error.fault == Fault::InDoubt) is_loaded_ = false;
    throw;
  }
}

Catalog::Tables::iterator Catalog::entry(const std::string& name) {
  const auto entry = tables_.find(name);
  if (entry == tables_.end()) throw Error(Fault::NoSuchTable);
  return entry;
}

std::shared_ptr<Table> Catalog::find(const Caller& caller, const std::string& name) {
  const std::lock_guard lock(mutex_);
  load(caller);
  return entry(name)->second;
}

std::shared_ptr<Table> Catalog::create(const Caller& caller, const std::string& name, Slot slots,
                                       bool is_temporary, uint64_t counter) {
  const std::lock_guard lock(mutex_);
  load(caller);
  if (tables_.count(name)) throw Error(Fault::TableExists);
  const std::string value = record(Table(next_id_++, slots, is_temporary), counter);
  commit(caller, {{Change::Put, kSpace, name, value}});

  const std::shared_ptr<Table> table = parse(name, value);
  table->name = name;
  table->note_empty();
  table->is_open = true;
  table->born = history_.tick();
  return tables_[name] = table;
}

void Catalog::rename(const Caller& caller, const std::string& from, const std::string& to) {
  const std::lock_guard lock(mutex_);
  load(caller);
  const std::shared_ptr<Table> table = entry(from)->second;
  if (tables_.count(to)) throw Error(Fault::TableExists);
  const std::string value = record(*table, table->recorded_counter);
  commit(caller, {{Change::Delete, kSpace, from}, {Change::Put, kSpace, to, value}});
  tables_.erase(from);
  tables_.emplace(to, table);
  table->name = to;
}

void Catalog::truncate(const Caller& caller, Table& table) {
  const std::lock_guard lock(mutex_);
  load(caller);
  std::vector<Change> changes;
  add_drops(changes, table);
  const std::string value = record(table, 1);
  changes.push_back({Change::Put, kSpace, table.name, value});
  table.born = history_.tick();
  // Until the outcome is known, the record may hold the lower value.
  table.recorded_counter = 1;
  commit(caller, changes);
  table.born = history_.tick();
  table.counter.reset(1);
  table.note_empty();
}

void Catalog::drop(const Caller& caller, const std::vector<std::string>& names) {
  if (names.empty()) return;
  std::vector<Change> changes;
  for (const std::string& name : names) {
    add_drops(changes, *entry(name)->second);
    changes.push_back({Change::Delete, kSpace, name});
  }
  commit(caller, changes);
  for (const std::string& name : names) tables_.erase(name);
}

void Catalog::drop(const Caller& caller, const std::string& name) {
  const std::lock_guard lock(mutex_);
  load(caller);
  drop(caller, std::vector{name});
}

void Catalog::drop_all(const Caller& caller, const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  load(caller);
  std::vector<std::string> names;
  const Range range = Range::prefix(prefix);
  for (const auto& [name, table] : tables_) {
    if (range.contains(name)) names.push_back(name);
  }
  drop(caller, names);
}

}  // namespace lostwax
