//! Configuration spaces, and functions that have no module.

use lostwax_mediators::state::{Fate, LegacyWatch};
use lostwax_sim::board::config::{EXPRESS, MSI, MSI_X, POWER};
use lostwax_sim::board::{LPC, NIC, USB};

use super::*;

fn admit(machine: &Machine, usb: Fate) -> Result<Devices<Machine>, StateError> {
    Devices::source(
        machine.clone(),
        &Machine::chipset(),
        &machine.functions(usb),
    )
}

fn with_usb_in_use() -> Machine {
    let source = machine(Model::E1000);
    source.config(USB).write(0x10, 0xD100_0000);
    source.config(USB).write(4, 0b110);
    source
}

#[test]
fn addresses_routes_and_messages_move_even_from_a_function_that_sleeps() {
    for power_state in [0, 0x103] {
        let source = machine(Model::E1000e);
        #[rustfmt::skip]
        let writes = [
            (0x04, 0x406), (0x0C, 0x4010), (0x10, 0xC400_0000), (0x1C, 0xC500_0000), (0x3C, 11),
            (MSI + 4, 0xFEE0_1000), (MSI + 8, 1), (MSI + 12, 0x41), (MSI, 1 << 16),
            (EXPRESS + 8, 0x280F), (POWER + 4, power_state),
        ];
        writes
            .iter()
            .for_each(|&(at, value)| source.config(NIC).write(at, value));
        source.config(LPC).write(0x60, 0x0B0B_0A0A);
        source.config(LPC).write(0x68, 0x0A80_800B);
        assert_eq!(moved(&source).hardware().configs, source.hardware().configs);
    }
}

#[test]
fn the_msi_x_table_is_written_where_the_guest_has_put_it() {
    let source = machine(Model::E1000e);
    source.config(NIC).write(0x1C, 0xC500_0000);
    source.config(NIC).write(MSI_X, 1 << 31);
    source.hardware().vectors = std::array::from_fn(|n| 0xFEE0_0000 + n as u32);
    let destination = moved(&source);
    assert_eq!(destination.hardware().vectors, source.hardware().vectors);
    assert_eq!(destination.config(NIC).load(MSI_X + 2, Width::Word), 0x8004);
}

#[test]
fn a_function_in_use_with_no_module_is_refused_by_name_with_the_cure() {
    let refusal = refusal(admit(&with_usb_in_use(), Fate::Moves));
    assert!(refusal.starts_with("PCI function 1b36:000d at 00:05.0 cannot move"));
    assert!(refusal.contains("hide_devices") && refusal.contains("ignore_devices"));
    assert!(admit(&with_usb_in_use(), Fate::RootDisk).is_ok());
}

#[test]
fn a_function_that_comes_into_use_during_the_copy_is_refused_then() {
    let source = machine(Model::E1000);
    let mut devices = admit(&source, Fate::Moves).unwrap();
    source.config(USB).write(4, 0b110);
    assert!(refusal(save(&mut devices, &source)).contains("00:05.0"));
}

#[test]
fn an_ignored_function_gets_its_addresses_and_no_dma() {
    let source = with_usb_in_use();
    let parts = save(&mut admit(&source, Fate::Ignored).unwrap(), &source).unwrap();
    let destination = spare_for(&source);
    land(&parts, &destination);
    let config = destination.config(USB);
    assert_eq!((config.read(0x10), config.read(4)), (0xD100_0000, 0x402));
}

#[test]
fn only_an_ignored_function_may_come_without_its_state() {
    let source = machine(Model::E1000);
    let mut parts = save(&mut source.devices(), &source).unwrap();
    parts.retain(|part| !part.name.ends_with("00:05.0"));
    assert!(refusal(source.devices().check(&parts)).contains("00:05.0"));

    let destination = with_usb_in_use();
    let mut devices = admit(&destination, Fate::Ignored).unwrap();
    devices.prepare();
    let restored = devices.restore(&parts, Landing::Later, &mut LegacyWatch::new());
    assert_eq!(restored, Ok(()));
    assert!(!destination.hardware().configs[1].masters());
}
