// QEMU's fw_cfg, through which OVMF gets the ACPI tables, the number of CPUs and the boot order.

#include "board.h"

#include <arpa/inet.h>
#include <filesystem>
#include <fstream>
#include <map>

namespace {

constexpr Bit32u SELECTOR_PORT = 0x510, DATA_PORT = 0x511;
enum Key : Bit16u { SIGNATURE = 0, FEATURES = 1, CPUS = 5, DIRECTORY = 0x19, FIRST_FILE = 0x20 };

// Its numbers are big-endian.
struct Listing {
  Bit32u bytes;
  Bit16u key, reserved;
  char name[56];
};

std::map<std::string, std::string> files;
std::map<Bit16u, std::string> items;
Bit16u selected;
size_t position;

template <typename T> std::string bytes_of(const T &value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

Bit32u read_data(void *, Bit32u, unsigned) {
  const std::string &item = items[selected];
  return position < item.size() ? Bit8u(item[position++]) : 0;
}

void select_item(void *, Bit32u, Bit32u key, unsigned) {
  selected = key;
  position = 0;
}

} // namespace

void start_firmware_files() {
  std::filesystem::path folder = setting("FIRMWARE_FILES");
  for (const auto &entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path(), std::ios::binary);
    files[entry.path().lexically_relative(folder)] = {std::istreambuf_iterator<char>(file), {}};
  }
  bx_devices.register_io_write_handler(nullptr, select_item, SELECTOR_PORT, "fw_cfg", 2);
  bx_devices.register_io_read_handler(nullptr, read_data, DATA_PORT, "fw_cfg", 1);
}

void set_boot_order(const std::string &lines) {
  files["bootorder"] = lines + '\0';
  items = {{SIGNATURE, "QEMU"},
           {FEATURES, bytes_of<Bit32u>(1)},
           {CPUS, bytes_of<Bit16u>(BX_SMP_PROCESSORS)},
           {DIRECTORY, bytes_of(htonl(files.size()))}};
  Bit16u key = FIRST_FILE;
  for (const auto &[name, content] : files) {
    Listing listing{htonl(content.size()), htons(key), 0, {}};
    name.copy(listing.name, sizeof listing.name - 1);
    items[DIRECTORY] += bytes_of(listing);
    items[key++] = content;
  }
}
