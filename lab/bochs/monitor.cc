// The part of the QEMU Machine Protocol that the lab's BMC speaks, and `query-cpus` of our own.

#include "board.h"

#include <map>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>

namespace {

using nlohmann::json;

constexpr unsigned POLL_MICROSECONDS = 1000;
constexpr Bit16u POWER_BUTTON_STATUS = 1 << 8;
const char *const VIRTUAL_CD = BXPN_MENU_RUNTIME_USB ".cdrom1";

// The lab's names for them are the last part of a path.
const std::map<std::string, std::string> BOOT_DEVICES = {
    {"cdrom", "/pci@i0cf8/usb@1,2\n"},
    {"disk", "/pci@i0cf8/ide@1,1/drive@0/disk@0\n"},
};
const std::map<std::string, Bit32u> KEYS = {
    {"ctrl", BX_KEY_CTRL_L},
    {"alt", BX_KEY_ALT_L},
    {"delete", BX_KEY_DELETE},
};

// It serves one client at a time.
struct Socket {
  int listener = -1, client = -1;
  std::string unread;

  int descriptor() const { return client < 0 ? listener : client; }

  void say(const json &message) const {
    std::string line = message.dump() + "\n";
    if (client >= 0) send(client, line.data(), line.size(), MSG_NOSIGNAL);
  }

  void serve();
};

Socket commands, events;
bool is_running;
std::map<std::string, int> boot_indexes;

void change_medium(const std::string &path) {
  bx_param_c *drive = SIM->get_param(VIRTUAL_CD);
  SIM->get_param_string("path", drive)->set(path.c_str());
  SIM->get_param_enum("status", drive)->set(path.empty() ? BX_EJECTED : BX_INSERTED);
  SIM->update_runtime_options();
}

json describe_cpus() {
  json virtualized = json::array();
  for (unsigned n = 0; n < BX_SMP_PROCESSORS; n++) {
    virtualized.push_back(BX_CPU(n)->in_vmx || BX_CPU(n)->efer.get_SVME());
  }
  return {{"virtualized", virtualized}, {"microseconds", bx_pc_system.time_usec()}};
}

json execute(const std::string &command, const json &arguments) {
  if (command == "query-cpus") return describe_cpus();
  if (command == "cont" || command == "stop") {
    is_running = command == "cont";
  } else if (command == "system_reset") {
    bx_pc_system.Reset(BX_RESET_HARDWARE);
  } else if (command == "system_powerdown") {
    theACPIController->s.pmsts |= POWER_BUTTON_STATUS;
    theACPIController->pm_update_sci();
  } else if (command == "inject-nmi") {
    BX_CPU(0)->deliver_NMI();
  } else if (command == "send-key") {
    for (Bit32u stroke : {Bit32u(BX_KEY_PRESSED), BX_KEY_RELEASED}) {
      for (const json &key : arguments.at("keys")) DEV_kbd_gen_scancode(KEYS.at(key.at("data")) | stroke);
    }
  } else if (command == "qom-set") {
    std::string path = arguments.at("path");
    boot_indexes[BOOT_DEVICES.at(path.substr(path.rfind('/') + 1))] = arguments.at("value");
  } else if (command == "eject" || command == "blockdev-change-medium") {
    change_medium(arguments.value("filename", ""));
  } else if (command != "qmp_capabilities") {
    throw std::invalid_argument("a Bochs node does not have it");
  }
  return json::object();
}

void Socket::serve() {
  if (client < 0) {
    client = accept(listener, nullptr, nullptr);
    return;
  }
  char piece[4096];
  ssize_t bytes = recv(client, piece, sizeof piece, 0);
  if (bytes <= 0) {
    close(std::exchange(client, -1));
    return unread.clear();
  }
  // Requests have no separator, and a client sends the next only after its answer.
  if (!json::accept(unread.append(piece, bytes))) return;
  json request = json::parse(std::exchange(unread, ""));
  try {
    say({{"return", execute(request.at("execute"), request.value("arguments", json::object()))}});
  } catch (const std::exception &error) {
    say({{"error", {{"desc", error.what()}}}});
  }
}

// Returns only while the machine is to run.
void serve_all() {
  int ready;
  do {
    pollfd watched[] = {{commands.descriptor(), POLLIN, 0}, {events.descriptor(), POLLIN, 0}};
    ready = poll(watched, 2, is_running ? 0 : -1);
    if (watched[0].revents) commands.serve();
    if (watched[1].revents) events.serve();
  } while (ready > 0 || !is_running);
}

} // namespace

void start_monitor() {
  commands.listener = std::stoi(setting("COMMANDS"));
  events.listener = std::stoi(setting("EVENTS"));
  every(POLL_MICROSECONDS, serve_all);
}

void announce_reset() {
  std::map<int, std::string> order;
  for (const auto &[path, index] : boot_indexes) {
    if (index >= 0) order[index] = path;
  }
  std::string lines;
  for (const auto &entry : order) lines += entry.second;
  set_boot_order(lines);
  events.say({{"event", "RESET"}});
}
