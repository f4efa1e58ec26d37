// What the lab adds to Bochs, so that it can stand in for a server behind a BMC.
//
// Bochs's own source is left as it is. The linker sends some of its calls here: those of the
// functions that WRAP names.

#pragma once

#include <functional>
#include <string>

#include "iodev/iodev.h"
#include "cpu/cpu.h"
#include "iodev/acpi.h"

extern bx_acpi_ctrl_c *theACPIController;

#define WRAP(symbol) asm("__wrap_" symbol)
#define REAL(symbol) asm("__real_" symbol)

// One of the lab's settings, which come as variables named LAB_*. Empty if it is not set.
std::string setting(const char *name);

[[noreturn]] void die(const std::string &what);

// Calls it again and again, by the emulated clock.
void every(unsigned microseconds, std::function<void()> work);

void reset_nics();

void start_flash();
void start_firmware_files();
// The devices that the firmware tries from the next reset on, as Open Firmware paths.
void set_boot_order(const std::string &lines);

void start_monitor();
void announce_reset();
