// SPDX-License-Identifier: GPL-2.0-only
#include "tests/support.h"

#include "core/ordered.h"

namespace lostwax {

Value MemoryStore::find(Place place) {
  const auto found = spaces_[place.space].find(place.key);
  return found == spaces_[place.space].end() ? Value() : found->second;
}

Value MemoryStore::get(const Caller&, Place place) {
  const std::lock_guard lock(mutex_);
  ++crossings;
  return find(place);
}

std::optional<size_t> MemoryStore::find_taken(const Caller&, const std::vector<Place>& places) {
  const std::lock_guard lock(mutex_);
  crossings += !places.empty();
  for (size_t at = 0; at < places.size(); ++at) {
    if (find(places[at])) return at;
  }
  return std::nullopt;
}

Batch MemoryStore::scan(const Caller&, const Scan& scan) {
  const std::lock_guard lock(mutex_);
  ++crossings;
  Batch batch;
  if (scan.range.is_empty()) return batch;
  const auto& space = spaces_[scan.space];
  auto low = space.lower_bound(scan.range.lower);
  auto high = scan.range.upper ? space.lower_bound(*scan.range.upper) : space.end();
  while (low != high && batch.entries.size() < scan.most_entries) {
    const auto& [key, value] = scan.direction == Direction::Forward ? *low++ : *--high;
    batch.entries.push_back(
        {Bytes::copy(key), value, scan.rows ? find({*scan.rows, value.view()}) : std::nullopt});
  }
  batch.has_more = low != high;
  return batch;
}

uint32_t MemoryStore::count(const Caller& caller, Space space, const Range& range, uint32_t most) {
  return scan(caller, {space, range, Direction::Forward, std::nullopt, most}).entries.size();
}

uint64_t MemoryStore::size(const Caller& caller, Space space) {
  return count(caller, space, {}, ~0U);
}

bool MemoryStore::apply(const std::vector<Change>& changes) {
  const std::lock_guard lock(mutex_);
  ++crossings;
  for (const Change& change : changes) {
    if (change.kind == Change::Insert && find({change.space, change.key})) return false;
  }
  for (const Change& change : changes) {
    auto& space = spaces_[change.space];
    if (change.kind == Change::Drop) {
      space.clear();
    } else if (change.kind == Change::Delete) {
      space.erase(std::string(change.key));
    } else {
      space[std::string(change.key)] = Bytes::copy(change.value);
    }
  }
  return true;
}

void MemoryStore::commit(const Caller&, const std::vector<Change>& changes) {
  const bool is_applied = apply(changes);
  before_answer();
  if (!is_applied) throw Error(Fault::Duplicate);
}

size_t MemoryStore::entries() const {
  const std::lock_guard lock(mutex_);
  size_t entries = 0;
  for (const auto& [space, keys] : spaces_) entries += keys.size();
  return entries;
}

std::string key(int number) { return ordered::from_u64(number); }

Item Item::of(View bytes) {
  Item item;
  std::memcpy(&item, bytes.data(), sizeof item);
  return item;
}

Row Item::row() const {
  return {{{key(id), true}, {key(group) + key(id), false}, {key(name), true}},
          Bytes::copy({reinterpret_cast<const char*>(this), sizeof *this})};
}

std::ostream& operator<<(std::ostream& stream, const Item& item) {
  return stream << item.id << '/' << item.group << '/' << item.name;
}

Cursor Client::open(Slot slot, Access access, Range range, Direction direction) {
  return {transaction, *table, slot, std::move(range), direction, access, Cursor::Appetite::Few};
}

Items Client::read(Slot slot, Access access, Range range, Direction direction) {
  Cursor cursor = open(slot, access, std::move(range), direction);
  Items items;
  while (const auto found = cursor.next()) items.push_back(Item::of(found->row.view()));
  return items;
}

std::optional<Item> Client::get(int id, Access access) {
  const Value row = transaction.get(*table, key(id), access);
  return row ? std::optional(Item::of(row->view())) : std::nullopt;
}

std::optional<Slot> Client::insert(Item item, Check check) {
  const auto duplicate = transaction.insert(table, item.row(), check);
  return duplicate ? std::optional(duplicate->slot) : std::nullopt;
}

std::optional<Slot> Client::update(int id, Item item) {
  const auto duplicate = transaction.update(table, get(id, kForUpdate).value().row(), item.row());
  return duplicate ? std::optional(duplicate->slot) : std::nullopt;
}

void Client::remove(int id) { transaction.remove(table, get(id, kForUpdate).value().row()); }

void Client::fill(int count) {
  for (int id = 0; id < count; ++id) ASSERT_FALSE(insert({id, id % 10, id}));
  commit();
}

}  // namespace lostwax
