// The flash that holds the UEFI variables, with the few of Intel's commands that OVMF gives.

#include "board.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "memory/memory-bochs.h"

namespace {

constexpr bx_phy_address BASE = 0xFFC00000;
constexpr unsigned BLOCK_BYTES = 4096;

enum Command : Bit8u { PROGRAM = 0x10, ERASE = 0x20, CLEAR_STATUS = 0x50, READ_STATUS = 0x70, READ = 0xFF };
constexpr Bit8u READY = 0x80;

Bit8u *content;
Bit8u mode = READ, status;

bool load(bx_phy_address at, unsigned bytes, void *into, void *) {
  if (mode == READ) {
    memcpy(into, content + (at - BASE), bytes);
  } else {
    memset(into, status, bytes);
  }
  return true;
}

bool store(bx_phy_address at, unsigned, void *from, void *) {
  Bit8u value = *static_cast<Bit8u *>(from);
  if (mode == PROGRAM || mode == ERASE) {
    if (mode == PROGRAM) content[at - BASE] = value;
    if (mode == ERASE) memset(content + (at - BASE) / BLOCK_BYTES * BLOCK_BYTES, 0xFF, BLOCK_BYTES);
    mode = READ_STATUS;
    status = READY;
  } else {
    if (value == CLEAR_STATUS) status = 0;
    mode = value == PROGRAM || value == ERASE || value == READ_STATUS ? value : Bit8u(READ);
  }
  return true;
}

} // namespace

void start_flash() {
  int file = open(setting("VARIABLES").c_str(), O_RDWR);
  off_t bytes = lseek(file, 0, SEEK_END);
  void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) die("the firmware's variables");
  content = static_cast<Bit8u *>(mapped);
  BX_MEM(0)->registerMemoryHandlers(nullptr, load, store, BASE, BASE + bytes - 1);
}
