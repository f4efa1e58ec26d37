//! When our own command goes wrong.

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{DiskError, DiskOp, Verdict};

use super::{DONE, Rig, SECTOR, queued_read, read, sectors};
use lostwax_sim::ahci::guest::ROOT;
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;

/// A rig whose disk has been sitting on our command for `seconds`.
fn hung_for(seconds: u64) -> Rig {
    let mut rig = Rig::new();
    rig.hba.drive(ROOT).fault = Some(Fault::Hang);
    rig.lend();
    rig.hba.step();
    rig.hba.clock.advance(Duration::from_secs(seconds));
    rig
}

#[test]
fn an_error_is_reported_to_us_and_not_to_the_guest() {
    let mut rig = Rig::new();
    let registers = rig.guest.all_registers();
    rig.guest.mediator.start(DiskOp::Read(sectors(SECTORS, 1)));
    let result = rig.watch(|rig| assert_eq!(rig.guest.all_registers(), registers));
    assert_eq!(result, Poll::Ready(Err(DiskError::Device(TFD_ABORTED))));
    assert_eq!(rig.guest.all_registers(), registers);
    assert_eq!(rig.hba.interrupts(), 0);
    assert_eq!(rig.hba.port(ROOT).link_resets, 0);
    assert_eq!(rig.hba.port(ROOT).read(TFD), TFD_READY);
    rig.assert_healthy();
}

#[test]
fn the_guest_sees_the_status_of_its_own_next_command() {
    let mut rig = Rig::new();
    assert_eq!(rig.run(DiskOp::Flush), DONE);
    rig.pass(read(SECTORS));
    assert_eq!(rig.guest.read(TFD), TFD_ABORTED);
}

#[test]
fn a_slow_disk_is_given_time() {
    let mut rig = hung_for(25);
    assert!(rig.wait().is_pending());
    rig.hba.drive(ROOT).fault = None;
    assert_eq!(rig.wait(), DONE);
    assert_eq!(rig.hba.port(ROOT).link_resets, 0);
}

#[test]
fn a_port_that_is_polled_rarely_does_not_seem_stuck() {
    let mut rig = Rig::new();
    rig.guest.mediator.start(DiskOp::Flush);
    assert_eq!(
        rig.watch(|rig| rig.hba.clock.advance(Duration::from_secs(5))),
        DONE
    );
}

#[test]
fn a_hung_disk_is_reset_and_the_port_given_back() {
    let mut rig = hung_for(31);
    assert_eq!(rig.wait(), Poll::Ready(Err(DiskError::Timeout)));
    assert_eq!(rig.hba.port(ROOT).link_resets, 1);
    assert_eq!(rig.hba.interrupts(), 0);
    assert_eq!(rig.guest.all_registers(), Rig::new().guest.all_registers());
    rig.assert_healthy();
}

#[test]
fn our_reset_does_not_turn_on_a_cache_that_the_guest_turned_off() {
    let mut rig = Rig::new();
    rig.pass(Fis::set_write_cache(false));
    rig.hba.drive(ROOT).forgetful = true;
    rig.hba.drive(ROOT).fault = Some(Fault::Hang);
    rig.lend();
    rig.hba.clock.advance(Duration::from_secs(31));
    assert_eq!(rig.poll(), Poll::Pending);
    assert_eq!(rig.wait(), Poll::Ready(Err(DiskError::Timeout)));
    assert!(!rig.hba.drive(ROOT).medium.is_caching());
}

#[test]
fn held_commands_outlive_our_reset() {
    let mut rig = hung_for(31);
    rig.guest.issue(3, queued_read(3, 10), SECTOR);
    assert_eq!(rig.wait(), Poll::Ready(Err(DiskError::Timeout)));
    rig.decide(3, Verdict::Pass);
    rig.hba.step();
    assert_eq!(rig.guest.acknowledge(), IS_SDBS);
    assert_eq!(rig.commands(), [(CHECK_POWER_MODE, 0), (READ_QUEUED, 10)]);
}

#[test]
fn a_port_that_will_not_stop_is_given_up_on() {
    let mut rig = Rig::new();
    // With an engine that never stops there is no lawful way back.
    rig.hba.set_strict(false);
    rig.guest.mediator.start(DiskOp::Flush);
    let result = (0..100).find_map(|_| {
        rig.hba.clock.advance(Duration::from_secs(1));
        Some(rig.poll()).filter(Poll::is_ready)
    });
    assert_eq!(result, Some(Poll::Ready(Err(DiskError::Timeout))));
    assert_eq!(rig.commands(), []);
}

#[test]
fn the_guests_own_error_is_left_for_it_to_see() {
    let mut rig = Rig::new();
    rig.pass(read(SECTORS));
    // Some controllers clear the slot of a command that failed.
    rig.hba.port(ROOT).set(CI, 0);
    assert!(rig.run(DiskOp::Flush).is_pending());
    assert_eq!(rig.guest.read(IS), IS_TFES);
    rig.guest.restart();
    assert_eq!(rig.wait(), DONE);
}
