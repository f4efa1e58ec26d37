//! The interrupt controllers, the ISA devices and ACPI's events.

use lostwax_sim::board::IO_APIC;

use super::*;

/// As Linux boots, with the second PIC initialized before the first is done.
#[rustfmt::skip]
const BOOT: &[(u16, u8)] = &[
    (0x20, 0x11), (0x21, 0x30), (0xA0, 0x11), (0xA1, 0x38), (0xA1, 0x02), (0xA1, 0x01),
    (0x21, 0x04), (0x21, 0x03), (0x21, 0xFA), (0xA1, 0xBF), (0x4D1, 0x0E), (0xA0, 0x0B),
    (0x43, 0x34), (0x40, 0xA5), (0x40, 0x12), (0x43, 0x00), (0x43, 0xE2),
    (0x61, 0x01), (0x43, 0xA0), (0x42, 0x77),
    (0x70, 0x0A), (0x71, 0x26), (0x70, 0x0B), (0x71, 0x22), (0x70, 0x85), (0x71, 0x11),
    (0x3FB, 0x83), (0x3F8, 0x0C), (0x3F9, 0x01), (0x3FB, 0x03), (0x3FA, 0x81), (0x3FC, 0x0B),
    (0x3FF, 0x5A), (0x3F9, 0x07), (0x64, 0x60), (0x60, 0x47),
];

#[test]
fn a_guest_that_moves_between_any_two_writes_of_its_boot_ends_up_the_same() {
    let stayed = machine(Model::E1000);
    stayed.out(BOOT);
    // The 8042 cannot tell that it is in the middle of a command.
    for stop in (0..=BOOT.len()).filter(|&stop| stop != BOOT.len() - 1) {
        let source = machine(Model::E1000);
        source.out(&BOOT[..stop]);
        let second = moved(&source);
        second.out(&BOOT[stop..]);
        // Only what the second machine's watch has learnt gets to a third.
        let third = moved(&second);
        for machine in [second, third] {
            assert_eq!(
                machine.hardware().legacy,
                stayed.hardware().legacy,
                "{stop}"
            );
        }
    }
}

#[test]
fn looking_and_saving_leave_the_isa_devices_as_they_were() {
    let source = machine(Model::E1000);
    source.out(BOOT);
    let before = source.hardware().legacy.clone();
    assert!(before.uart.transmitter_interrupts);
    let mut devices = source.devices();
    assert!(devices.is_quiet());
    save(&mut devices, &source).unwrap();
    assert_eq!(source.hardware().legacy, before);
}

#[test]
fn the_date_stays_with_the_machine() {
    let source = machine(Model::E1000);
    source.out(&[(0x70, 0x09), (0x71, 0x31)]);
    assert_eq!(moved(&source).hardware().legacy.rtc[9], 0);
}

#[test]
fn an_interrupt_in_service_or_an_enabled_event_is_not_quiet() {
    let source = machine(Model::E1000);
    let mut devices = source.devices();
    source.hardware().legacy.pics[1].in_service = 4;
    assert!(!devices.is_quiet());
    source.hardware().legacy.pics[1].in_service = 0;
    source.hardware().power.status = 0x100;
    assert!(devices.is_quiet());
    source.hardware().power.enable = 0x100;
    assert!(!devices.is_quiet());
}

#[test]
fn the_io_apic_keeps_its_routes_and_what_the_guest_had_selected() {
    let source = machine(Model::E1000);
    let chip = source.mapped(IO_APIC..IO_APIC + 0x20);
    for (index, value) in [(0, 2 << 24), (0x3F, 3 << 24), (0x3E, 0xA931), (0x14, 0x30)] {
        chip.write(0, index);
        chip.write(0x10, value);
    }
    let before = source.hardware().io_apic.clone();
    assert_eq!(moved(&source).hardware().io_apic, before);
    assert_eq!(source.hardware().io_apic, before);
}

#[test]
fn acpi_is_turned_on_through_the_firmware_and_the_spare_machines_events_are_dropped() {
    let source = machine(Model::E1000);
    source.out(&[(0xB2, 2), (0x62F, 0x0A)]);
    source.hardware().power.enable = 0x120;
    let destination = spare_for(&source);
    destination.hardware().power.status = 0x100;
    land(&save(&mut source.devices(), &source).unwrap(), &destination);
    let power = &destination.hardware().power;
    assert_eq!((power.control, power.enable, power.status), (1, 0x120, 0));
    assert_eq!(power.gpe_enables[7], 0x0A);
}
