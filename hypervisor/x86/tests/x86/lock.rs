use lostwax_x86::lock::Lock;

use crate::pci::Config;

fn of(address: u16, vendor: u32, class: u32) -> Option<Lock> {
    Lock::of(
        address,
        &Config::with(&[(0, vendor), (8, class << 16)]),
        &[],
    )
}

/// From bus 0 to these.
fn bridge(first: u32, last: u32, ours: &[u8]) -> Lock {
    let words = [(0x0C, 0x81 << 16), (0x18, first << 8 | last << 16)];
    Lock::of(8, &Config::with(&words), ours).unwrap()
}

#[test]
fn the_chipset_keeps_its_own_registers_but_for_the_routes_of_interrupts() {
    let [host, isa, spi] = [(0, 0x0600), (0xF8, 0x0601), (0xFD, 0x0C80)]
        .map(|(address, class)| of(address, 0x8086, class).unwrap());
    // The base of configuration space, that of the sleep register, and the flash's write enable.
    assert!(!host.admits(0x60, &[0; 4]));
    assert!(!isa.admits(0x40, &[0; 4]));
    assert!(!isa.admits(0xDC, &[1]) && !spi.admits(0xDC, &[1]));
    assert!(isa.admits(0x60, &[0; 4]) && !isa.admits(0x60, &[0; 8]));
    assert!(!of(0xA3, 0x1022, 0x0601).unwrap().admits(0x60, &[0]));
    assert!(host.admits(0x04, &[0; 2]));
    assert_eq!(
        [of(0xA8, 0x8086, 0x0C80), of(0x18, 0x8086, 0x0200)],
        [None; 2]
    );
}

#[test]
fn a_bridge_keeps_its_bus_numbers() {
    let lock = bridge(2, 4, &[0, 5]);
    assert!(!lock.admits(0x19, &[5]) && !lock.admits(0x18, &[0, 2, 5, 0]));
    assert!(lock.admits(0x18, &[0, 2, 4, 0x40]) && lock.admits(0x20, &[1; 4]));
    assert_eq!(bridge(0, 0, &[0]), Lock::Numbers([0; 3]));
}

#[test]
fn a_bridge_above_our_nic_can_only_be_sized() {
    let lock = bridge(2, 4, &[4]);
    assert!(lock.admits(0x10, &[0xFF; 4]));
    // The command, the numbers, the window, the reset, and the extended part.
    for offset in [0x04, 0x19, 0x20, 0x3E, 0x110] {
        assert!(!lock.admits(offset, &[0]), "{offset:#x}");
    }
}
