// SPDX-License-Identifier: GPL-2.0-only
#include "plugin/settings.h"

#include "core/error.h"
#include "plugin/engine.h"
#include "plugin/session.h"

namespace lostwax::settings {

char* address;
uint retry_seconds;
ulonglong transaction_bytes;
ulonglong history_bytes;

namespace {

constexpr ulonglong kMiB = 1 << 20;
constexpr uint kYear = 365 * 24 * 3600;

void set_history_bytes(THD*, st_mysql_sys_var*, void*, const void* value) {
  history_bytes = *static_cast<const ulonglong*>(value);
  engine->database.history.set_limit(history_bytes);
}

MYSQL_SYSVAR_STR(address, address, PLUGIN_VAR_RQCMDARG | PLUGIN_VAR_READONLY,
                 "Where the tables module is: vsock:CID:PORT or unix:PATH", nullptr, nullptr,
                 "vsock:2:7401");
MYSQL_SYSVAR_UINT(retry_seconds, retry_seconds, PLUGIN_VAR_RQCMDARG,
                  "How long a statement waits for a tables module that has gone away", nullptr,
                  nullptr, 60, 0, kYear, 0);
// The module takes a commit of up to 1 GiB.
MYSQL_SYSVAR_ULONGLONG(transaction_bytes, transaction_bytes, PLUGIN_VAR_RQCMDARG,
                       "The most memory for the writes and locks of one transaction", nullptr,
                       nullptr, 256 * kMiB, kMiB, 1000 * kMiB, 0);
MYSQL_SYSVAR_ULONGLONG(history_bytes, history_bytes, PLUGIN_VAR_RQCMDARG,
                       "The most memory for the old rows that open snapshots need", nullptr,
                       set_history_bytes, 128 * kMiB, kMiB, ULONGLONG_MAX, 0);
MYSQL_THDVAR_UINT(lock_wait_timeout, PLUGIN_VAR_RQCMDARG,
                  "How many seconds a statement waits for a row lock", nullptr, nullptr, 50, 0,
                  kYear, 0);

template <uint64_t (*read)(THD*)>
int show(THD* thd, st_mysql_show_var* variable, void* buffer, system_status_var*, enum_var_type) {
  *static_cast<ulonglong*>(buffer) = read(thd);
  variable->type = SHOW_ULONGLONG;
  variable->value = buffer;
  return 0;
}

template <uint64_t (*read)(THD*)>
st_mysql_show_var shown(const char* name) {
  return {name, reinterpret_cast<void*>(show<read>), SHOW_SIMPLE_FUNC};
}

template <std::atomic<uint64_t> Traffic::*counter>
uint64_t traffic(THD*) {
  return engine->store.traffic().*counter;
}

// Zero if the module has not been used yet, or is away.
template <uint64_t Usage::*figure>
uint64_t usage(THD* thd) try {
  if (!engine->database.catalog.is_loaded()) return 0;
  return engine->store.usage(ThreadCaller(thd, Patience::None)).*figure;
} catch (const std::exception&) {
  return 0;
}

uint64_t history_used(THD*) { return engine->database.history.bytes(); }
uint64_t lock_waiters(THD*) { return engine->database.locks.waiting(); }

}  // namespace

uint lock_wait_timeout(THD* thd) { return THDVAR(thd, lock_wait_timeout); }

st_mysql_sys_var* variables[] = {
    MYSQL_SYSVAR(address),       MYSQL_SYSVAR(retry_seconds),     MYSQL_SYSVAR(transaction_bytes),
    MYSQL_SYSVAR(history_bytes), MYSQL_SYSVAR(lock_wait_timeout), nullptr,
};

st_mysql_show_var status[] = {
    shown<traffic<&Traffic::bytes_received>>("bytes_received"),
    shown<traffic<&Traffic::bytes_sent>>("bytes_sent"),
    shown<traffic<&Traffic::commits>>("commits"),
    shown<history_used>("history_used_bytes"),
    shown<lock_waiters>("lock_waiters"),
    shown<usage<&Usage::quota_bytes>>("quota_bytes"),
    shown<traffic<&Traffic::reconnects>>("reconnects"),
    shown<traffic<&Traffic::round_trips>>("round_trips"),
    shown<usage<&Usage::used_bytes>>("used_bytes"),
    {nullptr, nullptr, SHOW_UNDEF},
};

}  // namespace lostwax::settings
