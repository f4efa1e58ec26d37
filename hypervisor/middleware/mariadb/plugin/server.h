// SPDX-License-Identifier: GPL-2.0-only
// MariaDB's own headers, in the order that they need.
#pragma once

#define MYSQL_SERVER 1

#include <my_global.h>

#include <sql_class.h>

#include <key.h>
#include <mysql/plugin.h>
