//! A queued command fails or times out, and the guest recovers as Linux's libata does.

use std::time::Duration;

use lostwax_hal::{DiskOp, Ticket, Verdict};

use super::{DONE, Rig, SECTOR, queued_read};
use lostwax_sim::ahci::guest::{DATA, ROOT};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;

/// Tag 5 has failed by a stand-in, and tag 6 is held. Our own flush waits for the port.
fn failed() -> Rig {
    let mut rig = Rig::new();
    for tag in [5, 6] {
        rig.guest
            .issue(tag, Fis::queued(WRITE_QUEUED, tag, 10, 1), SECTOR);
    }
    rig.decide(5, Verdict::Fail);
    rig.guest.mediator.start(DiskOp::Flush);
    assert!(rig.wait().is_pending());
    assert_eq!(rig.guest.read(SACT), 0b11 << 5);
    rig
}

fn reset_link(rig: &mut Rig) {
    rig.guest.write(CMD, CMD_FRE);
    rig.hba.step();
    rig.guest.write(SCTL, 1);
    rig.hba.clock.advance(Duration::from_millis(1));
    rig.guest.write(SCTL, 0);
}

#[test]
fn the_guest_reads_the_error_log_before_our_command_runs() {
    for acknowledges_first in [true, false] {
        let mut rig = failed();
        if acknowledges_first {
            assert_eq!(rig.guest.acknowledge(), IS_TFES);
        }
        rig.guest.restart();
        assert!(rig.wait().is_pending());

        rig.pass(Fis::command(READ_LOG_EXT, QUEUE_ERROR_LOG, 1));
        assert_eq!(rig.guest.acknowledge(), IS_PSS);
        assert_eq!(rig.hba.ram.get(DATA, 1), [5], "the tag that failed");
        assert_eq!(rig.wait(), DONE);
        rig.assert_healthy();
    }
}

#[test]
fn a_reset_ends_the_wait_for_the_log() {
    let mut rig = failed();
    rig.guest.acknowledge();
    reset_link(&mut rig);
    assert_eq!(rig.wait(), DONE);
}

#[test]
fn a_guest_that_never_reads_the_log_does_not_block_us_for_ever() {
    let mut rig = failed();
    rig.guest.restart();
    rig.hba.clock.advance(Duration::from_secs(3));
    assert!(matches!(rig.wait(), std::task::Poll::Ready(Err(_))));
}

#[test]
fn our_own_error_is_not_in_the_guests_log() {
    let mut rig = Rig::new();
    rig.hba.drive(ROOT).fault = Some(Fault::Abort);
    assert_ne!(rig.run(DiskOp::Flush), DONE);
    rig.pass(Fis::command(READ_LOG_EXT, QUEUE_ERROR_LOG, 1));
    assert_eq!(rig.hba.ram.get(DATA, 1), [0x80]);
}

#[test]
fn a_stall_that_outlasts_the_guests_patience_ends_in_its_retry() {
    let mut rig = Rig::new();
    rig.guest.issue(3, queued_read(3, 10), SECTOR);
    rig.release();
    rig.hba.clock.advance(Duration::from_secs(30));

    // It freezes the port, resets it, and identifies the disk. Our work goes on in between.
    rig.guest.write(IE, 0);
    reset_link(&mut rig);
    assert_eq!(rig.run(DiskOp::Flush), DONE);
    assert_eq!(rig.guest.read(SERR), SERR_EXCHANGED);
    rig.guest.write(CMD, CMD_FRE | CMD_ST);
    rig.guest.write(IE, IS_PSS | IS_SDBS);
    rig.guest
        .issue(0, Fis::command(IDENTIFY, 0, 0), &[(DATA + 512, 512)]);
    rig.release();
    rig.hba.step();
    assert_eq!(rig.guest.acknowledge(), IS_PSS);
    assert_eq!(rig.gate.events.last(), Some(&Event::Cancelled(Ticket(3))));
    assert_eq!(rig.hba.ram.get(DATA, 512), [0; 512]);

    rig.guest.issue(3, queued_read(3, 10), SECTOR);
    rig.decide(3, Verdict::Pass);
    rig.hba.step();
    assert_eq!(rig.guest.acknowledge(), IS_SDBS);
    assert_eq!(
        rig.hba.ram.get(DATA, 512),
        rig.hba.drive(ROOT).contents(10, 1)
    );
}
