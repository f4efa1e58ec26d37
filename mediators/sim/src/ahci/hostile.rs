//! A guest that writes anything anywhere in the controller and its command list.

use lostwax_hal::Verdict;

use super::guest::{DATA, Guest, LIST, ROOT, TABLES};
use super::hba::Hba;
use super::regs::*;
use crate::ata::siege::Siege;
use crate::ata::*;
use crate::script::Script;

const LIKELY: &[u8] = &[
    READ_DMA_EXT,
    WRITE_DMA_EXT,
    READ_QUEUED,
    WRITE_QUEUED,
    DATA_SET_MANAGEMENT,
    SEND_QUEUED,
    SET_FEATURES,
];

/// Panics if the mediator does, or if anything that the script did outlasts a reset.
pub fn run(script: &[u8]) {
    let hba = Hba::new([Some(Drive::optical()), Some(Drive::disk("root", 512))]);
    let mut guest = Guest::new(hba.probe().remove(0), hba.clone());
    guest.start();
    // The guest's own breaches of the specification reach the controller.
    hba.set_strict(false);
    let (medium, stepped) = (hba.drive(ROOT).medium.clone(), hba.clone());
    let mut siege = Siege::new(&mut *guest.mediator, medium, hba.clock.clone(), move || {
        stepped.step()
    });

    let script = &mut Script(script);
    while !script.0.is_empty() {
        match script.below(2) {
            0 => siege.act(&mut *guest.mediator, script),
            _ => act(&mut guest, &hba, script),
        }
    }

    siege.relent(&mut *guest.mediator);
    assert_eq!(guest.write_host_control(GHC_HR), Ok(()));
    hba.set_strict(true);
    guest.start();
    siege.assert_lifted(&mut *guest.mediator);

    guest.issue(0, Fis::command(READ_DMA_EXT, 77, 1), &[(DATA, 512)]);
    siege.gate.on(0, |_| Verdict::Pass);
    guest.mediator.release(&mut siege.gate);
    hba.step();
    assert_eq!(guest.acknowledge(), IS_DHRS);
    assert_eq!(hba.ram.get(DATA, 512), hba.drive(ROOT).contents(77, 1));
}

/// A write that is refused as busy is one that this guest never repeats.
fn act(guest: &mut Guest, hba: &Hba, script: &mut Script) {
    match script.below(13) {
        0 => _ = guest.read_at(offset(script)),
        1..5 => {
            let any = script.word();
            let value = script.pick(&[any, any % 32, u32::MAX, GHC_AE]);
            let lanes = script.pick(&[u32::MAX, u32::MAX, 0xFF, 0xFF00, 0xFFFF_0000]);
            _ = guest.write_at(offset(script), value, lanes);
        }
        5..9 => guest.issue(script.below(4) as u8, script.fis(LIKELY), &script.regions()),
        9..11 => {
            let word = script.pick(&[LIST, TABLES, TABLES + 0x80]) + 8 * script.below(16) as u64;
            let values = [
                script.address(),
                u64::from(script.word()) << 32 | u64::from(script.word()),
            ];
            hba.ram.put(word, &script.pick(&values).to_le_bytes());
        }
        _ => {
            if guest.try_write(SCTL, 0, u32::MAX).is_ok() {
                guest.restart();
            }
        }
    }
}

fn offset(script: &mut Script) -> usize {
    let ours = |register| port_register(ROOT, register);
    match script.below(8) {
        0..4 => ours(4 * script.below(16)),
        4..6 => ours(script.pick(&[CI, SACT, IS])),
        6 => script.pick(&[GHC, ours(CMD)]),
        _ => 4 * script.below(0x800),
    }
}
