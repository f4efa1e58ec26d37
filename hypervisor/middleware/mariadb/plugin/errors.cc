// SPDX-License-Identifier: GPL-2.0-only
#include "plugin/errors.h"

#include "core/error.h"
#include "plugin/server.h"

namespace lostwax {
namespace {

// Plain data, since a thread-local destructor would keep the plug-in from being unloaded.
thread_local int last_error = 0;
thread_local char last_text[MYSQL_ERRMSG_SIZE];

int noted(int error, const char* text) {
  last_error = *text ? error : 0;
  strmake_buf(last_text, text);
  return error;
}

// The server has no message of its own for the first five, and asks for ours.
int number_of(Fault fault) {
  switch (fault) {
    case Fault::Unreachable:
      return HA_ERR_NO_CONNECTION;
    case Fault::InDoubt:
    case Fault::Module:
    case Fault::TooBig:
    case Fault::SnapshotTooOld:
      return HA_ERR_GENERIC;
    case Fault::Full:
      return HA_ERR_RECORD_FILE_FULL;
    case Fault::Duplicate:
      return HA_ERR_FOUND_DUPP_KEY;
    case Fault::Deadlock:
      return HA_ERR_LOCK_DEADLOCK;
    case Fault::LockTimeout:
      return HA_ERR_LOCK_WAIT_TIMEOUT;
    case Fault::Killed:
      return HA_ERR_ABORTED_BY_USER;
    case Fault::TableChanged:
      return HA_ERR_TABLE_DEF_CHANGED;
    case Fault::NoSuchTable:
      return HA_ERR_NO_SUCH_TABLE;
    case Fault::TableExists:
      return HA_ERR_TABLE_EXIST;
    case Fault::Corrupt:
      return HA_ERR_CRASHED;
  }
  return HA_ERR_INTERNAL_ERROR;
}

}  // namespace

int translate_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    if (error.fault == Fault::Deadlock) current_thd->mark_transaction_to_rollback(true);
    return noted(number_of(error.fault), error.what());
  } catch (const std::bad_alloc&) {
    return HA_ERR_OUT_OF_MEM;
  } catch (const std::exception& error) {
    return noted(HA_ERR_GENERIC, error.what());
  }
}

const char* error_text(int error) {
  return error != 0 && error == last_error ? last_text : nullptr;
}

int raise_text(int error) {
  if (const char* text = error_text(error)) my_error(ER_GET_ERRMSG, MYF(0), error, text, "LOSTWAX");
  return error;
}

int refuse(const char* feature) {
  my_error(ER_CHECK_NOT_IMPLEMENTED, MYF(0), feature);
  return HA_ERR_WRONG_COMMAND;
}

}  // namespace lostwax
