// Power-on and reset, and the pace of the CPUs.

#include "board.h"

#include <chrono>
#include <fstream>
#include <thread>

#include "memory/memory-bochs.h"

namespace {

// Each CPU runs this many instructions in turn, and the clock then ticks as often.
constexpr unsigned SLICE = 128;
constexpr unsigned PACE_MICROSECONDS = 1000;
constexpr Bit64u X2APIC_MODE = 1 << 10;
constexpr unsigned POWER_PORTS_ENABLED = 0x80;
constexpr unsigned PAGE = 4096;
// Below it, devices lie over the memory.
constexpr bx_phy_address FIRST_PLAIN_MEMORY = 1 << 20;

// An idle machine would run far ahead of the rest of the rack. One that is behind never catches up.
void keep_pace() {
  static auto due = std::chrono::steady_clock::now();
  auto now = std::chrono::steady_clock::now();
  due = std::max(due + std::chrono::microseconds(PACE_MICROSECONDS),
                 now - std::chrono::milliseconds(10));
  std::this_thread::sleep_until(due);
}

void fill_memory() {
  std::ifstream file(setting("MEMORY"), std::ios::binary);
  char page[PAGE];
  for (bx_phy_address at = 0; file.read(page, PAGE); at += PAGE) {
    if (at >= FIRST_PLAIN_MEMORY) BX_MEM(0)->dmaWritePhysicalPage(at, PAGE, (Bit8u *)page);
  }
}

} // namespace

std::string setting(const char *name) {
  const char *value = getenv((std::string("LAB_") + name).c_str());
  return value ? value : "";
}

void die(const std::string &what) {
  perror(what.c_str());
  _exit(1);
}

void every(unsigned microseconds, std::function<void()> work) {
  auto call = [](void *it) { (*static_cast<std::function<void()> *>(it))(); };
  auto *kept = new std::function<void()>(std::move(work));
  bx_pc_system.register_timer(kept, call, microseconds, true, true, "lab");
}

void init_devices(bx_devices_c *, BX_MEM_C *) REAL("_ZN12bx_devices_c4initEP8BX_MEM_C");
void init_board(bx_devices_c *, BX_MEM_C *) WRAP("_ZN12bx_devices_c4initEP8BX_MEM_C");

void init_board(bx_devices_c *devices, BX_MEM_C *memory) {
  init_devices(devices, memory);
  fill_memory();
  start_flash();
  start_firmware_files();
  start_monitor();
  every(PACE_MICROSECONDS, keep_pace);
}

int reset_bochs(bx_pc_system_c *, unsigned) REAL("_ZN14bx_pc_system_c5ResetEj");
int reset_board(bx_pc_system_c *, unsigned) WRAP("_ZN14bx_pc_system_c5ResetEj");

// As on a server, a soft reset is a hard one.
int reset_board(bx_pc_system_c *system, unsigned) {
  int result = reset_bochs(system, BX_RESET_HARDWARE);
  // Bochs forgets this one, and OVMF would take the power management's ports for set.
  theACPIController->pci_conf[POWER_PORTS_ENABLED] = 0;
  if (!setting("X2APIC").empty()) {
    for (unsigned n = 0; n < BX_SMP_PROCESSORS; n++) {
      BX_CPU(n)->relocate_apic(BX_CPU(n)->msr.apicbase | X2APIC_MODE);
    }
  }
  reset_nics();
  announce_reset();
  return result;
}

void run_trace(BX_CPU_C *) REAL("_ZN8BX_CPU_C13cpu_run_traceEv");
[[noreturn]] void run_cpus(BX_CPU_C *) WRAP("_ZN8BX_CPU_C13cpu_run_traceEv");

// In place of Bochs's loop for several CPUs. There a halted CPU counts as more instructions than a
// busy one, so that the clock would favour whoever keeps more of them busy.
void run_cpus(BX_CPU_C *) {
  static unsigned turn = 0;
  // An exception, or an exit from a guest, jumps here. Bochs's loop does not commit the new RIP, so
  // an exit at a handler's first instruction would go back to the one that had faulted.
  if (setjmp(BX_CPU_C::jmp_buf_env)) {
    BX_CPU_C *cpu = BX_CPU(turn);
    cpu->icount++;
    cpu->prev_rip = cpu->get_rip();
    cpu->speculative_rsp = false;
  }
  while (!bx_pc_system.kill_bochs_request) {
    BX_CPU_C *cpu = BX_CPU(turn);
    for (Bit64u before = ~0ULL; cpu->icount != before && cpu->icount < cpu->icount_last_sync + SLICE;) {
      before = cpu->icount;
      run_trace(cpu);
    }
    if (turn + 1 == BX_SMP_PROCESSORS) BX_TICKN(SLICE);
    turn = (turn + 1) % BX_SMP_PROCESSORS;
    BX_CPU(turn)->icount_last_sync = BX_CPU(turn)->icount;
  }
  _exit(0);
}
