//! Finding the channels and their disks.

use lostwax_hal::{Attachment, Window};
use lostwax_mediators::{PciId, storage};
use lostwax_sim::ata::*;
use lostwax_sim::clock::FakeClock;
use lostwax_sim::function::Function;
use lostwax_sim::ide::controller::{Controller, PIIX, Position};
use lostwax_sim::ide::regs::*;
use lostwax_sim::ram::Ram;

fn serials(ide: &Controller) -> Vec<String> {
    ide.probe()
        .iter()
        .map(|d| d.info().serial.clone())
        .collect()
}

fn full(drives: [Drive; 4]) -> Controller {
    Controller::new(Position::ALL.into_iter().zip(drives), false)
}

#[test]
fn only_a_bus_master_has_a_driver() {
    let known = |interface| {
        storage::driver_for::<Function, Ram, FakeClock>(PciId { interface, ..PIIX }).is_some()
    };
    assert_eq!(
        [0x00, 0x0A, 0x80, 0x8A, 0x8F].map(known),
        [false, false, true, true, true]
    );
}

#[test]
fn a_lone_disk_is_found_in_any_place_and_either_mode() {
    let ports = |command: u16, control: u16| {
        [command..command + 8, control..control + 1].map(Window::Ports)
    };
    let legacy = [ports(0x1F0, 0x3F6), ports(0x170, 0x376)];
    let bars = [[0, 1], [2, 3]].map(|bars| bars.map(Window::Bar));
    for at in Position::ALL {
        for (native, windows) in [(false, &legacy), (true, &bars)] {
            let ide = Controller::new([(at, Drive::disk("a", 4096))], native);
            let [disk] = &ide.probe()[..] else {
                panic!("not one disk at {at:?}")
            };
            let (channel, device) = (at.channel as u8, at.unit as u8);
            assert_eq!(disk.info().attachment, Attachment::Ide { channel, device });
            assert_eq!(disk.info().bytes, SECTORS * 4096);
            assert_eq!(
                disk.windows(),
                [&windows[at.channel][..], &[Window::Bar(4)]].concat()
            );
            assert!(disk.is_transparent());
            assert_eq!(ide.drive(at).commands(), [(IDENTIFY, 0)]);
            assert_eq!(ide.channel(at.channel).interrupts, 0);
        }
    }
}

#[test]
fn optical_drives_and_disks_that_we_cannot_address_are_skipped() {
    let old = Drive::disk("28 bits", 512).with_word(83, 0);
    let ide = full([
        Drive::optical(),
        Drive::disk("a", 512),
        Drive::disk("b", 512),
        old,
    ]);
    assert_eq!(serials(&ide), ["a", "b"]);
}

#[test]
fn a_broken_disk_does_not_hide_the_next() {
    for fault in [Fault::Abort, Fault::Hang] {
        let ide = full(["broken", "a", "b", "c"].map(|serial| Drive::disk(serial, 512)));
        ide.drive(Position::ALL[0]).fault = Some(fault);
        assert_eq!(serials(&ide), ["a", "b", "c"]);
    }
}

#[test]
fn a_controller_whose_channels_share_one_dma_engine_is_not_used() {
    let ide = Controller::new([(Position::ALL[0], Drive::disk("a", 512))], false);
    ide.channel(0).bm_status = BM_SIMPLEX;
    assert!(ide.probe().is_empty());
}
