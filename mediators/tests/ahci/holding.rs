//! Holding commands at the doorbell, and the order in which they leave it.

use lostwax_hal::{Ticket, Verdict};

use super::{Rig, SECTOR, queued_read, read};
use lostwax_sim::ahci::guest::{DATA, ROOT, header_address};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;
use lostwax_sim::ram::RAM_BYTES;

#[test]
fn a_held_command_looks_like_a_slow_one() {
    let bit = 1 << 31;
    for (fis, held) in [(read(40), (bit, 0)), (queued_read(31, 40), (bit, bit))] {
        let mut rig = Rig::new();
        rig.guest.issue(31, fis, SECTOR);
        for _ in 0..3 {
            assert_eq!(rig.guest.doorbells(), held);
            assert_eq!(rig.real_doorbells(), (0, 0));
            assert!(!rig.guest.mediator.is_transparent());
            rig.release();
            rig.hba.step();
        }
        assert_eq!(rig.hba.interrupts(), 0);

        rig.decide(31, Verdict::Pass);
        assert!(rig.guest.mediator.is_transparent());
        let running = if fis.tag().is_some() { (0, bit) } else { held };
        assert_eq!(rig.guest.doorbells(), running);

        rig.hba.step();
        assert_eq!(rig.guest.doorbells(), (0, 0));
        assert_eq!(rig.hba.interrupts(), 1);
        let expected = rig.hba.drive(ROOT).contents(40, 1);
        assert_eq!(rig.hba.ram.get(DATA, 512), expected);
    }
}

#[test]
fn queued_commands_overtake_a_held_one() {
    let mut rig = Rig::new();
    rig.guest.issue(0, queued_read(0, 10), SECTOR);
    rig.guest.issue(1, queued_read(1, 11), SECTOR);
    rig.decide(1, Verdict::Pass);
    assert_eq!(rig.guest.read(SACT), 0b11);
    rig.hba.step();
    assert_eq!(rig.guest.read(SACT), 0b01);
    rig.decide(0, Verdict::Pass);
    rig.hba.step();
    assert_eq!(rig.commands(), [(READ_QUEUED, 11), (READ_QUEUED, 10)]);
}

#[test]
fn other_commands_keep_the_order_of_issue() {
    let mut rig = Rig::new();
    rig.guest.issue(7, read(70), SECTOR);
    rig.guest.issue(2, read(20), SECTOR);
    rig.guest.issue(4, Fis::command(IDENTIFY, 0, 0), SECTOR);
    rig.decide(2, Verdict::Pass);
    assert_eq!(rig.real_doorbells(), (0, 0));
    assert!(matches!(rig.gate.events[..], [Event::Asked(Ticket(7), _)]));

    rig.decide(7, Verdict::Pass);
    (0..3).for_each(|_| rig.hba.step());
    let expected = [(READ_DMA_EXT, 70), (READ_DMA_EXT, 20), (IDENTIFY, 0)];
    assert_eq!(rig.commands(), expected);
}

#[test]
fn a_flush_does_not_overtake_a_held_queued_write() {
    let mut rig = Rig::new();
    rig.guest
        .issue(0, Fis::queued(WRITE_QUEUED, 0, 10, 1), SECTOR);
    rig.guest.issue(1, Fis::command(FLUSH_EXT, 0, 0), &[]);
    rig.decide(1, Verdict::Pass);
    assert_eq!(rig.real_doorbells(), (0, 0));
}

#[test]
fn one_write_can_ring_every_slot() {
    let mut rig = Rig::new();
    for slot in 0..32 {
        let fis = queued_read(slot, slot.into());
        rig.guest.prepare(slot, fis, SECTOR);
        rig.gate.on(slot, |_| Verdict::Pass);
    }
    rig.guest.write(SACT, u32::MAX);
    assert!(!rig.guest.mediator.is_transparent());
    rig.guest.write(CI, u32::MAX);
    rig.release();
    (0..32).for_each(|_| rig.hba.step());
    let expected: Vec<_> = (0..32).map(|lba| (READ_QUEUED, lba)).collect();
    assert_eq!(rig.commands(), expected);
    assert_eq!(rig.guest.doorbells(), (0, 0));
}

#[test]
fn writing_back_the_bits_of_unfinished_commands_issues_nothing_twice() {
    let mut rig = Rig::new();
    rig.guest.issue(0, read(10), SECTOR);
    rig.decide(0, Verdict::Pass);
    rig.guest.issue(1, read(11), SECTOR);
    rig.guest.write(CI, 0b11);
    rig.decide(1, Verdict::Pass);
    (0..3).for_each(|_| rig.hba.step());
    assert_eq!(rig.guest.doorbells(), (0, 0));
    assert_eq!(rig.commands(), [(READ_DMA_EXT, 10), (READ_DMA_EXT, 11)]);
}

#[test]
fn writing_back_the_tag_of_a_running_command_does_not_keep_it_active() {
    let mut rig = Rig::new();
    rig.guest.issue(0, queued_read(0, 10), SECTOR);
    rig.decide(0, Verdict::Pass);
    rig.guest.write(SACT, 0b11);
    rig.guest.issue(1, queued_read(1, 11), SECTOR);
    rig.hba.step();
    assert_eq!(rig.guest.read(SACT), 0b10);
}

#[test]
fn a_stopped_port_ignores_its_doorbells() {
    let mut rig = Rig::new();
    rig.guest.write(CMD, CMD_FRE);
    rig.guest.issue(0, queued_read(0, 10), SECTOR);
    rig.release();
    assert_eq!(rig.guest.doorbells(), (0, 0));
    assert_eq!(rig.gate.events, []);
}

#[test]
fn commands_stay_held_while_the_controller_is_off_the_bus() {
    let mut rig = Rig::new();
    rig.guest.issue(0, read(10), SECTOR);
    rig.guest.mediator.guest_configures(false).unwrap();
    rig.decide(0, Verdict::Pass);
    assert_eq!(rig.real_doorbells(), (0, 0));
    rig.guest.mediator.guest_configures(true).unwrap();
    rig.release();
    assert_eq!(rig.real_doorbells(), (1, 0));
}

#[test]
fn a_command_outside_the_guests_memory_goes_nowhere() {
    for table in [RAM_BYTES, u64::MAX] {
        let mut rig = Rig::new();
        rig.guest.prepare(0, read(10), SECTOR);
        rig.hba.ram.put(header_address(0) + 8, &table.to_le_bytes());
        rig.guest.write(CI, 1);
        rig.release();
        assert_eq!(rig.guest.doorbells(), (1, 0));
        assert_eq!(rig.real_doorbells(), (0, 0));
        assert_eq!(rig.gate.events, []);
        rig.guest.restart();
        rig.assert_healthy();
    }
}
