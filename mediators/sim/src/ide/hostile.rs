//! A guest that reads and writes any register of the channel, at any width and at any time.

use lostwax_hal::{Verdict, Width};
use lostwax_mediators::storage::Place;

use super::controller::{Controller, Position};
use super::guest::{BUFFER, Guest, TABLE};
use super::regs::*;
use crate::ata::siege::Siege;
use crate::ata::*;
use crate::script::Script;

const LIKELY: &[u8] = &[
    READ_DMA_EXT,
    WRITE_DMA,
    READ_SECTORS,
    WRITE_SECTORS_EXT,
    READ_MULTIPLE_EXT,
    WRITE_MULTIPLE,
    DATA_SET_MANAGEMENT,
    SET_FEATURES,
    SET_MULTIPLE,
    IDENTIFY,
    PACKET,
];

/// Panics if the mediator does, if the disk is written without the gate's leave, or if
/// anything that the script did outlasts a reset.
pub fn run(script: &[u8]) {
    let script = &mut Script(script);
    let at = script.pick(&Position::ALL);
    let drives = [
        (at, Drive::disk("root", 512)),
        (at.neighbour(), Drive::optical()),
    ];
    let controller = Controller::new(drives, script.pick(&[false, true]));
    let mut guest = Guest {
        mediator: controller.probe().remove(0),
        at,
        controller: controller.clone(),
    };
    // The guest's own breaches of the specifications reach the controller.
    (0..2).for_each(|number| controller.channel(number).strict = false);
    let (medium, stepped) = (controller.drive(at).medium.clone(), controller.clone());
    let mut siege = Siege::new(
        &mut *guest.mediator,
        medium,
        controller.clock.clone(),
        move || stepped.step(),
    );

    while !script.0.is_empty() {
        match script.below(2) {
            0 => siege.act(&mut *guest.mediator, script),
            _ => act(&mut guest, script),
        }
    }
    siege.assert_gated(&controller.drive(at));

    siege.relent(&mut *guest.mediator);
    guest.at = at;
    guest.reset();
    guest.acknowledge();
    controller.channel(at.channel).strict = true;
    siege.assert_lifted(&mut *guest.mediator);

    let interrupts = controller.channel(at.channel).interrupts;
    guest.issue(Fis::command(READ_DMA_EXT, 77, 1), &[(BUFFER, 512)]);
    siege.gate.on(0, |_| Verdict::Pass);
    guest.mediator.release(&mut siege.gate);
    controller.step();
    let (dma, status) = guest.acknowledge();
    assert_eq!((dma & !BM_CAPABLE, status), (BM_INTERRUPT, IDLE));
    assert_eq!(controller.channel(at.channel).interrupts, interrupts + 1);
    assert_eq!(
        controller.ram.get(BUFFER, 512),
        controller.drive(at).contents(77, 1)
    );
}

fn act(guest: &mut Guest, script: &mut Script) {
    let width = script.pick(&[Width::Byte, Width::Byte, Width::Word, Width::Dword]);
    match script.below(16) {
        0 | 1 => _ = guest.mediator.guest_read(place(guest, width, script)),
        2..5 => {
            _ = guest
                .mediator
                .guest_write(place(guest, width, script), script.word())
        }
        5..9 => guest.issue(script.fis(LIKELY), &script.regions()),
        9 => _ = guest.read_data(4 * script.pick(&[1, 127, 128, 256]), width),
        10 => guest.write_data(&vec![0xA5; 4 * script.pick(&[1, 127, 128, 256])], width),
        11 => guest.controller.ram.put(
            TABLE + 4 * script.below(8) as u64,
            &script.word().to_le_bytes(),
        ),
        12 => guest.at.unit = script.below(2),
        13 => guest.reset(),
        _ => _ = guest.acknowledge(),
    }
}

fn place(guest: &Guest, width: Width, script: &mut Script) -> Place {
    let control_bytes = if guest.controller.native { 4 } else { 1 };
    let (window, bytes) = script.pick(&[(0, 8), (0, 8), (1, control_bytes), (2, 16)]);
    let width = if width.bytes() > bytes {
        Width::Byte
    } else {
        width
    };
    let offset = script.below(bytes) / width.bytes() * width.bytes();
    Place {
        window,
        offset,
        width,
    }
}
