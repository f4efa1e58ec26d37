// An e1000's reset, and its cable to a tap.

#include "board.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <vector>

#include "iodev/network/netmod.h"
#include "iodev/network/e1000.h"

namespace {

constexpr unsigned POLL_MICROSECONDS = 100;
// With the poll, that is a gigabit each second.
constexpr ssize_t BYTES_A_POLL = 12500;

constexpr bx_phy_address REGISTER_BYTES = 128 << 10;
constexpr Bit32u CONTROL_RESET = 1 << 26;
constexpr unsigned RECEIVE_ADDRESS = 0x5400 / 4;
constexpr Bit32u ADDRESS_VALID = 1U << 31;

std::vector<bx_e1000_c *> nics;

// A real card does this at each reset (8254x manual, 5.6.1). Bochs's never does.
void load_address(bx_e1000_c *nic) {
  const Bit16u *eeprom = nic->s.eeprom_data;
  nic->s.mac_reg[RECEIVE_ADDRESS] = eeprom[0] | eeprom[1] << 16;
  nic->s.mac_reg[RECEIVE_ADDRESS + 1] = eeprom[2] | ADDRESS_VALID;
}

// Bochs's card ignores a driver's reset, and would go on with its DMA.
bool write_register(bx_phy_address at, unsigned bytes, void *value, void *card) {
  if (at % REGISTER_BYTES != 0 || bytes != 4 || !(*static_cast<Bit32u *>(value) & CONTROL_RESET)) {
    return bx_e1000_c::mem_write_handler(at, bytes, value, card);
  }
  auto *nic = static_cast<bx_e1000_c *>(card);
  std::vector<Bit8u> configuration(std::begin(nic->pci_conf), std::end(nic->pci_conf));
  nic->reset(BX_RESET_SOFTWARE);
  std::copy(configuration.begin(), configuration.end(), nic->pci_conf);
  load_address(nic);
  return true;
}

// Bochs's own takes one frame each millisecond, and drops it if the NIC has no room.
class Cable : public eth_pktmover_c {
public:
  Cable(const std::string &name, eth_rx_handler_t take, eth_rx_status_t status, bx_e1000_c *nic)
      : tap(open("/dev/net/tun", O_RDWR | O_NONBLOCK)) {
    ifreq request{};
    request.ifr_flags = IFF_TAP | IFF_NO_PI;
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(tap, TUNSETIFF, &request) < 0) die(name);
    every(POLL_MICROSECONDS, [=] {
      // A ring whose head is at its tail has no room (3.2.6). Without this, Bochs takes it for all room.
      nic->s.check_rxov = true;
      char frame[1 << 14];
      for (ssize_t room = BYTES_A_POLL; room > 0 && status(nic) & BX_NETDEV_RXREADY;) {
        ssize_t bytes = read(tap, frame, sizeof frame);
        if (bytes <= 0) break;
        take(nic, frame, bytes);
        room -= bytes;
      }
    });
  }

  // A frame that the tap refuses is lost, as on any cable.
  void sendpkt(void *frame, unsigned bytes) override { std::ignore = write(tap, frame, bytes); }

private:
  int tap;
};

} // namespace

void *plug_in(bx_netmod_ctl_c *, bx_list_c *, void *, void *, logfunctions *)
    WRAP("_ZN15bx_netmod_ctl_c11init_moduleEP9bx_list_cPvS2_P12logfunctions");

void *plug_in(bx_netmod_ctl_c *, bx_list_c *options, void *take, void *status, logfunctions *nic) {
  const char *name = SIM->get_param_string("ethdev", options)->getptr();
  nics.push_back(static_cast<bx_e1000_c *>(nic));
  return new Cable(name, eth_rx_handler_t(take), eth_rx_status_t(status), nics.back());
}

void reset_nics() {
  for (bx_e1000_c *nic : nics) {
    nic->pci_bar[0].mem.wh = write_register;
    load_address(nic);
  }
}
