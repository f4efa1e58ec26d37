// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include "core/database.h"
#include "core/remote_store.h"
#include "plugin/server.h"

namespace lostwax {

struct Engine {
  Engine(handlerton* hton, Address address, size_t history_bytes)
      : hton(hton), store(std::move(address)), database(store, history_bytes) {}

  handlerton* const hton;
  RemoteStore store;
  Database database;
};

// Set while the plug-in is loaded.
extern std::optional<Engine> engine;

}  // namespace lostwax
