// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include "core/catalog.h"
#include "core/history.h"
#include "core/locks.h"

namespace lostwax {

// What all sessions share.
struct Database {
  Database(Store& store, size_t history_bytes)
      : store(store), history(history_bytes), catalog(store, history) {}

  Store& store;
  Locks locks;
  History history;
  Catalog catalog;
};

}  // namespace lostwax
