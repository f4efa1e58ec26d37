//! TRIM, queued or not, which the gate hears of range by range.

use lostwax_hal::{Access, Gate, Payload, Span, Ticket, Verdict};

use super::{Rig, sectors};
use lostwax_sim::ahci::guest::{DATA, ROOT};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;
use lostwax_sim::ram::RAM_BYTES;

/// Passes everything, and lists it.
#[derive(Default)]
struct Open(Vec<Access>);

impl Gate for Open {
    fn admit(&mut self, _: Ticket, access: Access, _: &dyn Payload) -> Verdict {
        self.0.push(access);
        Verdict::Pass
    }

    fn cancel(&mut self, _: Ticket) {}
}

/// Each kind of TRIM in slot 0, with the interrupt that ends it.
fn trims(blocks: u16) -> [(Fis, u32); 2] {
    [
        (Fis::trim(blocks), IS_DHRS),
        (Fis::queued(SEND_QUEUED, 0, 0, blocks), IS_SDBS),
    ]
}

fn issue(rig: &mut Rig, fis: Fis, list: &[u8]) {
    rig.hba.ram.put(DATA, list);
    // The cut is in the middle of an entry.
    rig.guest
        .issue(0, fis, &[(DATA, 12), (DATA + 12, list.len() as u32 - 12)]);
}

fn clear(span: Span) -> Access {
    let durable = false;
    Access::Clear { span, durable }
}

#[test]
fn it_reaches_the_disk_once_each_range_has_passed() {
    for (fis, interrupt) in trims(1) {
        let mut rig = Rig::new();
        issue(
            &mut rig,
            fis,
            &trim_list(&[(10, 2), (SECTORS - 0xFFFF, 0xFFFF)]),
        );
        rig.decide(0, Verdict::Pass);
        assert_eq!(rig.real_doorbells(), (0, 0));
        rig.decide(0, Verdict::Pass);
        rig.hba.step();

        let (first, second) = (sectors(10, 2), sectors(SECTORS - 0xFFFF, 0xFFFF));
        let asked = [first, second, second].map(|span| Event::Asked(Ticket(0), clear(span)));
        assert_eq!(rig.gate.events, asked);
        assert_eq!(rig.guest.acknowledge(), interrupt);
        assert_eq!(rig.hba.drive(ROOT).contents(10, 2), [0; 1024]);
    }
}

#[test]
fn one_range_that_fails_keeps_all_from_the_disk() {
    for (fis, _) in trims(1) {
        let mut rig = Rig::new();
        issue(&mut rig, fis, &trim_list(&[(10, 2), (20, 2)]));
        rig.decide(0, Verdict::Pass);
        rig.decide(0, Verdict::Fail);
        rig.hba.step();
        assert_eq!(rig.guest.read(IS), IS_TFES);
        assert!(rig.hba.drive(ROOT).is_untouched());
    }
}

#[test]
fn a_long_list_takes_several_turns_and_skips_unused_entries() {
    let ranges: Vec<_> = (0..20 * 64).map(|n| (2 * n, 1)).collect();
    let mut list = trim_list(&ranges);
    list[6] = 0;
    for (fis, interrupt) in trims(20) {
        let (mut rig, mut gate) = (Rig::new(), Open::default());
        issue(&mut rig, fis, &list);
        for blocks in [8, 16, 20] {
            assert_eq!(rig.real_doorbells(), (0, 0));
            rig.guest.mediator.release(&mut gate);
            assert_eq!(gate.0.len(), 64 * blocks - 1);
        }
        let expected = ranges[1..].iter().map(|&(lba, n)| clear(sectors(lba, n)));
        assert!(gate.0.into_iter().eq(expected));
        rig.hba.step();
        assert_eq!(rig.guest.acknowledge(), interrupt);
    }
}

#[test]
fn ranges_count_in_sectors_and_are_durable_while_the_cache_is_off() {
    let mut rig = Rig::with(Drive::disk("root", 4096).with_word(85, 0));
    issue(&mut rig, Fis::trim(1), &trim_list(&[(3, 2)]));
    rig.release();
    let (span, durable) = (Span::new(3 * 4096, 8192), true);
    assert_eq!(
        rig.gate.events,
        [Event::Asked(Ticket(0), Access::Clear { span, durable })]
    );
}

#[test]
fn a_range_that_is_held_cannot_be_changed() {
    let mut rig = Rig::new();
    issue(&mut rig, Fis::trim(1), &trim_list(&[(10, 2)]));
    rig.release();
    rig.hba.ram.put(DATA, &trim_list(&[(20, 2)]));
    rig.release();
    assert_eq!(
        rig.gate.events,
        [Event::Asked(Ticket(0), clear(sectors(10, 2))); 2]
    );
}

#[test]
fn a_list_that_is_empty_short_or_not_the_guests_fails() {
    for (blocks, region) in [(0, (DATA, 512)), (2, (DATA, 512)), (1, (RAM_BYTES, 512))] {
        for (fis, _) in trims(blocks) {
            let mut rig = Rig::new();
            rig.guest.issue(0, fis, &[region]);
            rig.release();
            rig.hba.step();
            assert_eq!(rig.guest.read(IS), IS_TFES);
            assert!(rig.hba.drive(ROOT).is_untouched());
        }
    }
}
