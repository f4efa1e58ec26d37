//! The card that the guest finds, and the real one behind it.

use lostwax_hal::{Registers, Width};
use lostwax_sim::board::config::{FIRMWARE_BAR, MSI, MSI_X, POWER};
use lostwax_sim::net::mediated::driver::*;
use lostwax_sim::net::mediated::frames::*;
use lostwax_sim::net::{Card, MAC, Model};
use lostwax_sim::pattern;

use super::{fenced, guest};

#[test]
fn frames_arrive_whole_and_in_order_in_every_format() {
    for (model, format) in [
        (Model::E1000, Format::Legacy),
        (Model::E1000e, Format::Extended),
        (Model::E1000e, Format::Split),
    ] {
        let mut guest = fenced(model, format);
        let jumbo = PEER.tell(GUEST, &pattern(0, 8972));
        assert_eq!(guest.receive(&jumbo), [jumbo], "{format:?}");
        // Several times what the guest's ring holds.
        let frame = |n| PEER.tell(GUEST, &pattern(n, 20 * n as usize));
        let frames: Vec<_> = (0..70).map(frame).collect();
        for frame in &frames {
            assert!(guest.bench.card.arrive(frame, false));
        }
        assert_eq!(guest.handle(), frames, "{format:?}");
    }
}

#[test]
fn the_guests_own_filters_hold() {
    let mut guest = guest();
    let group = Host {
        mac: [1, 0, 0x5E, 0, 0x10, 0x02],
        ..EVERYONE
    };
    let frame = PEER.tell(group, b"");
    assert!(guest.receive(&frame).is_empty());
    guest.bench.write(0x5200 + 4, 1 << 1);
    assert_eq!(guest.receive(&frame), [frame]);
    assert_eq!(guest.bench.drops().inbound, 0);
}

#[test]
fn interrupts_are_throttled_further_only_for_a_driver_that_wants_throughput() {
    const ITR: usize = 0xC4;
    let mut guest = guest();
    for (asked, real) in [(195, 195), (976, 3906), (9000, 9000), (0, 0)] {
        guest.bench.write(ITR, asked);
        assert_eq!(guest.bench.card.state().get(ITR), real);
        assert_eq!(guest.bench.read(ITR), asked);
    }
}

#[test]
fn what_came_before_a_reset_is_not_delivered_after_it() {
    let (mut guest, frame) = (guest(), PEER.tell(GUEST, b""));
    guest.bench.card.arrive(&frame, false);
    guest.reset();
    assert_eq!(guest.receive(&frame), [frame]);
}

#[test]
fn only_the_guests_view_of_the_configuration_moves_or_sleeps() {
    let mut guest = guest();
    let (mediator, real) = (&mut guest.bench.mediator, &guest.bench.config);
    mediator.guest_configures(0x10, Width::Dword, u32::MAX);
    assert_eq!(mediator.guest_reads_config(0x10, Width::Dword), !0x1_FFFF);
    mediator.guest_configures(0x10, Width::Dword, 0xD000_0000);
    assert_eq!(mediator.place(), Some(0xD000_0000));
    mediator.guest_configures(POWER + 4, Width::Word, 3);
    mediator.guest_configures(4, Width::Word, 0b001);
    assert_eq!(mediator.place(), None);
    let real_ones = [4, 0x10, POWER + 4].map(|offset| real.read(offset));
    assert_eq!(real_ones, [0b110, FIRMWARE_BAR, 0]);

    assert_eq!(real.load(MSI_X, Width::Byte), 0x11);
    assert_eq!(mediator.guest_reads_config(MSI_X, Width::Byte), 0);
    mediator.guest_configures(MSI + 4, Width::Dword, 0x1000_1004);
    mediator.guest_configures(MSI + 2, Width::Word, 1);
    assert_eq!(
        (real.read(MSI) >> 16 & 1, real.read(MSI + 4)),
        (1, 0xFEE0_1004)
    );
}

/// Clocks a Microwire command in, and a word out.
fn microwire(guest: &mut Driver, command: u32) -> u16 {
    const EECD: usize = 0x10;
    let mut clock = |input: u32| {
        for pins in [0x42, 0x43] {
            guest.bench.write(EECD, pins | input << 2);
        }
        guest.bench.read(EECD) as u16 >> 3 & 1
    };
    (0..9).rev().for_each(|bit| _ = clock(command >> bit & 1));
    let word = (0..16).fold(0, |word, _| word << 1 | clock(0));
    assert!(!guest.bench.mediator.is_quiet());
    guest.bench.write(EECD, 0);
    word
}

#[test]
fn the_eeprom_reads_and_the_phy_answers_but_neither_is_written() {
    let mut guest = fenced(Model::E1000, Format::Legacy);
    let writes = guest.bench.card.state().writes.get();
    // Writes are enabled, and then one is made.
    for command in [0b1_0011_0000, 0b1_0100_0000] {
        microwire(&mut guest, command);
    }
    let words = [0, 1, 2].map(|n| microwire(&mut guest, 0b110 << 6 | n).to_le_bytes());
    assert_eq!(words.as_flattened(), MAC);
    let power_down = 0x0420_0800;
    guest.bench.write(0x20, power_down);
    assert_eq!(guest.bench.read(0x20), power_down | 1 << 28);
    assert_eq!(guest.bench.card.state().writes.get(), writes);
}
