//! Other ports, and accesses narrower than a register.

use lostwax_hal::Verdict;

use super::{DONE, OTHER, Rig, SECTOR, queued_read, read};
use lostwax_sim::ahci::guest::{DATA, ROOT};
use lostwax_sim::ahci::regs::*;

#[test]
fn another_port_is_the_guests_even_during_a_loan() {
    let mut rig = Rig::new();
    rig.lend();
    rig.guest.port = OTHER;
    rig.guest.start();
    rig.guest.issue(0, queued_read(0, 30), SECTOR);
    rig.hba.step();

    assert_eq!(rig.hba.interrupts(), 1);
    assert_eq!(rig.guest.read_at(HOST_IS), 1 << OTHER);
    assert_eq!(rig.guest.acknowledge(), IS_SDBS);
    let expected = rig.hba.drive(OTHER).contents(30, 1);
    assert_eq!(rig.hba.ram.get(DATA, 512), expected);
    assert_eq!(rig.wait(), DONE);
    rig.release();
    assert_eq!(rig.gate.events, []);
}

#[test]
fn stopping_a_neighbour_cancels_nothing_of_ours() {
    let mut rig = Rig::new();
    rig.guest.issue(0, read(10), SECTOR);
    for port in [ROOT - 1, ROOT + 1] {
        rig.guest.port = port;
        rig.guest.write(CMD, 0);
    }
    rig.decide(0, Verdict::Pass);
    assert_eq!(rig.real_doorbells(), (1, 0));
}

#[test]
fn a_narrow_write_keeps_the_rest_of_an_ordinary_register() {
    for lent in [false, true] {
        let mut rig = Rig::new();
        rig.guest.write(IE, 0x4000_000B);
        if lent {
            rig.lend();
        }
        rig.guest.try_write(IE, 0xFFFF_FF02, 0xFF).unwrap();
        assert_eq!(rig.guest.read(IE), 0x4000_0002);
    }
}

#[test]
fn a_narrow_write_beside_the_start_bit_does_not_stop_the_port() {
    let mut rig = Rig::new();
    rig.guest.issue(0, read(10), SECTOR);
    rig.guest.try_write(CMD, 0, 0xFFFF_0000).unwrap();
    assert_eq!(rig.guest.read(CMD) & CMD_ST, CMD_ST);
    assert_eq!(rig.guest.doorbells(), (1, 0));
}

#[test]
fn a_narrow_write_acknowledges_only_its_own_bytes() {
    for port in [ROOT, OTHER] {
        let mut rig = Rig::new();
        rig.guest.port = port;
        for register in [IS, SERR] {
            rig.hba.port(port).set(register, 0x0400_0003);
            rig.guest.try_write(register, 0xFFFF_FF01, 0xFF).unwrap();
            assert_eq!(rig.guest.read(register), 0x0400_0002);
        }
    }
}

#[test]
fn a_narrow_write_rings_only_its_own_slots() {
    let mut rig = Rig::new();
    rig.guest.prepare(9, queued_read(9, 10), SECTOR);
    for doorbell in [SACT, CI] {
        rig.guest.try_write(doorbell, 0xFFFF_02FF, 0xFF00).unwrap();
    }
    assert_eq!(rig.guest.doorbells(), (1 << 9, 1 << 9));
}
