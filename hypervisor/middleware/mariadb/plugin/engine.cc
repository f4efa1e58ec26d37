// SPDX-License-Identifier: GPL-2.0-only
// The plug-in, and what the server asks of the engine as a whole.
#include "plugin/engine.h"

#include "plugin/errors.h"
#include "plugin/handler.h"
#include "plugin/session.h"
#include "plugin/settings.h"

namespace lostwax {

std::optional<Engine> engine;

namespace {

handler* create_handler(handlerton* hton, TABLE_SHARE* share, MEM_ROOT* memory) {
  return new (memory) Handler(hton, share);
}

// The server has dropped the tables that it knows of, and tells every engine. So a module that is
// off must not hold it up.
void drop_database(handlerton*, char* path) {
  guard([&] {
    engine->database.catalog.drop_all(ThreadCaller(current_thd, Patience::None), path);
    return 0;
  });
}

int close_connection(handlerton*, THD* thd) {
  Session::close(thd);
  return 0;
}

int start_consistent_snapshot(handlerton*, THD* thd) {
  return guard([&] {
    Session::of(thd).begin_with_snapshot();
    return 0;
  });
}

int commit(handlerton*, THD* thd, bool all) { return Session::of(thd).commit(all); }

int roll_back(handlerton*, THD* thd, bool all) {
  Session::of(thd).roll_back(all);
  return 0;
}

int set_savepoint(handlerton*, THD* thd, void* savepoint) {
  const WriteSet::Mark mark = Session::of(thd).transaction.mark();
  std::memcpy(savepoint, &mark, sizeof mark);
  return 0;
}

int roll_back_to_savepoint(handlerton*, THD* thd, void* savepoint) {
  WriteSet::Mark mark;
  std::memcpy(&mark, savepoint, sizeof mark);
  Session::of(thd).roll_back_to(mark);
  return 0;
}

// That is how mariadb-dump lets go of each table, whatever its engine.
bool can_release_tables(handlerton*, THD* thd) {
  return Session::of(thd).transaction.has_only_read();
}

int start(void* plugin) {
  const std::optional<Address> address = Address::parse(settings::address ? settings::address : "");
  if (!address) {
    my_printf_error(ER_WRONG_VALUE_FOR_VAR,
                    "lostwax_address must be vsock:CID:PORT, or unix:PATH of up to 107 bytes",
                    MYF(ME_ERROR_LOG));
    return 1;
  }
  auto* hton = static_cast<handlerton*>(plugin);
  hton->flags = HTON_NO_PARTITION;
  hton->create = create_handler;
  hton->drop_database = drop_database;
  hton->close_connection = close_connection;
  hton->start_consistent_snapshot = start_consistent_snapshot;
  hton->commit = commit;
  hton->rollback = roll_back;
  hton->savepoint_offset = sizeof(WriteSet::Mark);
  hton->savepoint_set = set_savepoint;
  hton->savepoint_rollback = roll_back_to_savepoint;
  hton->savepoint_rollback_can_release_mdl = can_release_tables;
  return guard([&] {
    engine.emplace(hton, *address, settings::history_bytes);
    return 0;
  });
}

int stop(void*) {
  engine.reset();
  return 0;
}

st_mysql_storage_engine descriptor{MYSQL_HANDLERTON_INTERFACE_VERSION};

}  // namespace
}  // namespace lostwax

#pragma GCC visibility push(default)
// clang-format off
maria_declare_plugin(lostwax) {
  MYSQL_STORAGE_ENGINE_PLUGIN,
  &lostwax::descriptor,
  "LOSTWAX",
  "The Lostwax maintainers",
  "Transactional tables that are kept by the host of this instance",
  PLUGIN_LICENSE_GPL,
  lostwax::start,
  lostwax::stop,
  0x0100,
  lostwax::settings::status,
  lostwax::settings::variables,
  "1.0",
  MariaDB_PLUGIN_MATURITY_GAMMA,
}
maria_declare_plugin_end;
// clang-format on
#pragma GCC visibility pop
