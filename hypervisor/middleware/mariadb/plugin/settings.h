// SPDX-License-Identifier: GPL-2.0-only
// The engine's system variables and status variables.
#pragma once

#include "plugin/server.h"

namespace lostwax::settings {

extern char* address;
extern uint retry_seconds;
extern ulonglong transaction_bytes;
extern ulonglong history_bytes;
uint lock_wait_timeout(THD*);

extern st_mysql_sys_var* variables[];
extern st_mysql_show_var status[];

}  // namespace lostwax::settings
