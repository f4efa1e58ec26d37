//! The tenant's NIC, under a driver that must not notice.

use std::ops::Range;

use lostwax_mediators::state::Fate;
use lostwax_sim::board::driver::{Copy, Guest, RECEIVE_RING, SLOTS, frame};
use lostwax_sim::board::{MODELS, USB};
use lostwax_sim::net::{MAC, network_id};

use super::*;

/// A guest that has received and sent so many frames.
fn guest_after(model: Model, received: u64, sent: u64) -> Guest {
    let mut guest = Guest::boot(&machine(model));
    receives(&mut guest, 0..received);
    sends(&mut guest, 0..sent);
    guest
}

fn receives(guest: &mut Guest, serials: Range<u64>) {
    for frame in serials.map(frame) {
        assert!(guest.machine.arrive(&frame));
        assert!(guest.machine.nic_interrupts());
        assert_eq!(guest.poll(), [frame]);
    }
}

fn sends(guest: &mut Guest, serials: Range<u64>) {
    for frame in serials.map(frame) {
        guest.send(&frame);
        assert_eq!(sent(&guest.machine), [frame]);
    }
}

fn sent(machine: &Machine) -> Vec<Vec<u8>> {
    std::mem::take(&mut machine.hardware().bus.sent)
}

fn works(guest: &mut Guest) {
    receives(guest, 100..100 + SLOTS + 1);
    sends(guest, 200..200 + SLOTS + 1);
}

fn end_copy(guest: &mut Guest) -> (Copy, Result<Vec<Part>, StateError>) {
    let mut copy = guest.copy.take().unwrap();
    let saved = (copy.devices).save(&guest.machine.watch.borrow(), &mut copy.dirty);
    (copy, saved)
}

#[test]
fn a_card_goes_on_from_any_place_in_its_rings_and_announces_itself() {
    let head = [0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3];
    let rarp = [&[0xFF; 6][..], &MAC, &head, &MAC, &[0; 4], &MAC, &[0; 22]].concat();
    for model in MODELS {
        for place in 0..SLOTS {
            println!("{model:?} at {place}");
            let mut guest = guest_after(model, place, place * 7 % SLOTS);
            let (source, before) = (guest.machine.clone(), memory(&guest.machine));
            guest.machine = moved(&source);
            assert!(memory(&source) == before && memory(&guest.machine) == before);
            assert!(sent(&source).is_empty() && !source.arrive(&frame(0)));
            assert_eq!(sent(&guest.machine), [&rarp[..]; 3]);
            let filter = if model == Model::Rtl8139 {
                0x08
            } else {
                0x53FC
            };
            assert_eq!(guest.registers().read(filter), 0x8001);
            works(&mut guest);
        }
    }
}

#[test]
fn a_card_goes_on_at_home_from_any_place_and_announces_nothing() {
    for model in MODELS {
        for place in 0..SLOTS {
            let mut guest = guest_after(model, place * 5 % SLOTS, place);
            let (source, mut devices) = (guest.machine.clone(), guest.machine.devices());
            let parts = save(&mut devices, &source).unwrap();
            let restored = devices.restore(&parts, Landing::Home, &mut source.watch.borrow_mut());
            assert_eq!((restored, sent(&source)), (Ok(()), vec![]));
            works(&mut guest);
        }
    }
}

#[test]
fn frames_that_the_guest_has_not_seen_interrupt_it_on_the_destination() {
    for model in MODELS {
        for unseen in [1, SLOTS + 1] {
            let mut guest = guest_after(model, 3, 0);
            let frames = (0..unseen).map(frame).filter(|it| guest.machine.arrive(it));
            let frames: Vec<_> = frames.collect();
            guest.machine = moved(&guest.machine);
            assert!(guest.machine.nic_interrupts());
            assert_eq!(guest.poll(), frames);
            assert_eq!(sent(&guest.machine).len(), 3);
            works(&mut guest);
        }
    }
}

#[test]
fn the_log_has_all_that_a_card_wrote_and_little_else_for_the_pause() {
    for model in MODELS {
        let mut guest = guest_after(model, 5, 5);
        let (source, destination) = (guest.machine.clone(), spare_for(&guest.machine));
        guest.begin_copy(&destination);
        for round in [1, 3 * SLOTS + 2, 7, 0] {
            receives(&mut guest, round..2 * round);
            sends(&mut guest, 0..round);
            let copy = guest.copy.as_mut().unwrap();
            copy.devices.collect(&mut copy.dirty);
            copy.dirty.copy(&source, &destination);
        }
        assert!(source.arrive(&frame(77)));
        let (mut copy, saved) = end_copy(&mut guest);
        assert_eq!((copy.refusal, saved.map(drop)), (None, Ok(())));
        // Both rings, the filled buffer, and one more.
        assert!(copy.dirty.0.len() <= 16, "{model:?} {:?}", copy.dirty.0);
        copy.dirty.copy(&source, &destination);
        assert!(memory(&source) == memory(&destination), "{model:?}");
    }
}

#[test]
fn a_ring_that_is_given_up_during_the_copy_ends_it() {
    for model in MODELS {
        let mut guest = guest_after(model, 1, 1);
        guest.begin_copy(&spare_for(&guest.machine));
        if model == Model::Rtl8139 {
            guest.set(0x37, 0);
            guest.put(RECEIVE_RING, 0);
            guest.set(0x37, 0x0C);
        } else {
            guest.set(0x2800, RECEIVE_RING as u32);
        }
        let (copy, saved) = end_copy(&mut guest);
        assert_eq!(copy.refusal, saved.clone().err());
        assert!(refusal(saved).contains("at 00:03.0 cannot move, since its driver set it up anew"));
    }
}

#[test]
fn a_card_with_a_frame_to_send_is_not_quiet() {
    for model in MODELS {
        let mut guest = guest_after(model, 0, 2);
        assert!(guest.machine.devices().is_quiet());
        guest.machine.hardware().bus.is_stalled = true;
        guest.send(&frame(0));
        assert!(!guest.machine.devices().is_quiet());
    }
}

#[test]
fn a_prepared_card_is_deaf_and_silent() {
    for model in MODELS {
        let mut firmware = guest_after(model, 0, 1);
        firmware.machine.devices().prepare();
        firmware.send(&frame(0));
        let machine = &firmware.machine;
        assert!(!machine.arrive(&frame(0)) && !machine.nic_interrupts());
        assert!(sent(machine).is_empty());
    }
}

#[test]
fn a_card_without_a_driver_moves_and_sends_nothing() {
    for model in MODELS {
        let destination = moved(&machine(model));
        assert!(sent(&destination).is_empty());
        works(&mut Guest::boot(&destination));
    }
}

#[test]
fn a_mode_that_cannot_be_followed_is_refused() {
    let modes = [
        (Model::E1000e, 0x5818, 1, "a second queue"),
        (Model::E1000, 0x2808, 1 << 19, "more than 8192"),
        (Model::Rtl8139, 0xE0, 0, "C+ mode"),
        (Model::Rtl8139, 0xE4, 0x1_F000, "no end"),
        (Model::Rtl8139, 0x24, 1, "not in the guest's memory"),
    ];
    for (model, register, value, reason) in modes {
        let mut guest = guest_after(model, 0, 0);
        guest.set(register, value);
        let functions = guest.machine.functions(Fate::Moves);
        let refusal = refusal(Devices::source(
            guest.machine,
            &Machine::chipset(),
            &functions,
        ));
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_realtek_that_does_not_answer_the_probe_is_put_back() {
    let mut guest = guest_after(Model::Rtl8139, 3, 5);
    let (source, before) = (guest.machine.clone(), memory(&guest.machine));
    source.hardware().bus.is_stalled = true;
    assert!(refusal(save(&mut source.devices(), &source)).contains("loopback"));
    source.hardware().bus.is_stalled = false;
    assert!(memory(&source) == before);
    works(&mut guest);
}

#[test]
fn an_intel_card_that_cannot_announce_itself_still_goes_on() {
    let mut guest = guest_after(Model::E1000, 3, 5);
    let (source, destination) = (guest.machine.clone(), spare_for(&guest.machine));
    let parts = save(&mut source.devices(), &source).unwrap();
    destination.ram.put(0, &memory(&source));
    destination.hardware().bus.is_stalled = true;
    land(&parts, &destination);
    destination.hardware().bus.is_stalled = false;
    guest.machine = destination;
    works(&mut guest);
}

#[test]
fn a_card_that_was_saved_runs_again_when_a_later_device_is_refused() {
    let mut guest = guest_after(Model::Rtl8139, 3, 5);
    let source = guest.machine.clone();
    // A second card, whose registers all read as ones.
    let mut functions = source.functions(Fate::Moves);
    let usb = functions.iter_mut().find(|it| it.address == USB).unwrap();
    usb.id = network_id(0x8086, 0x10D3);
    let mut devices = Devices::destination(source.clone(), &Machine::chipset(), &functions);
    assert!(refusal(save(&mut devices, &source)).starts_with("e1000e at 00:05.0"));
    works(&mut guest);
}

#[test]
fn a_card_and_a_chipset_that_release_0_1_0_saved_go_on() {
    for model in MODELS {
        let mut guest = guest_after(model, 3, 5);
        let destination = spare_for(&guest.machine);
        destination.ram.put(0, &memory(&guest.machine));
        let sample = crate::samples::parts(&format!("{model:?}").to_lowercase());
        land(&sample, &destination);
        let _announcements = sent(&destination);
        guest.machine = destination;
        works(&mut guest);
    }
}
