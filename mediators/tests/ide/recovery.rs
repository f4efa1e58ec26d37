//! When our own command goes wrong, or the guest resets the channel under it.

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{DiskError, DiskOp, Verdict, Width};
use lostwax_sim::ata::*;
use lostwax_sim::ide::regs::*;

use super::{DONE, ROOT, Rig, SECTOR, SUCCESS, read, sectors};

const TIMEOUT: Poll<Result<(), DiskError>> = Poll::Ready(Err(DiskError::Timeout));

fn hang(rig: &mut Rig, seconds: u64) {
    rig.ide.drive(ROOT).fault = Some(Fault::Hang);
    rig.lend();
    rig.ide.clock.advance(Duration::from_secs(seconds));
}

fn resets(rig: &Rig) -> usize {
    rig.ide.channel(ROOT.channel).resets
}

#[test]
fn an_error_is_reported_to_us_and_not_to_the_guest() {
    let mut rig = Rig::new();
    rig.guest.write(DEVICE, DEV);
    let registers = rig.guest.all_registers();
    let result = rig.run(DiskOp::Read(sectors(SECTORS, 1)));
    assert_eq!(result, Poll::Ready(Err(DiskError::Device(0x0451))));
    assert_eq!(rig.guest.all_registers(), registers);
    assert_eq!((rig.interrupts(), resets(&rig)), (0, 0));
    rig.assert_healthy();
}

#[test]
fn a_bus_error_ends_in_a_reset() {
    let mut rig = Rig::new();
    hang(&mut rig, 0);
    rig.ide.channel(ROOT.channel).bm_status = BM_ERROR;
    assert_eq!(rig.guest.read(BM_STATUS), 0);
    assert!(matches!(rig.wait(), Poll::Ready(Err(DiskError::Device(_)))));
    assert_eq!((rig.guest.read(BM_STATUS), resets(&rig)), (0, 1));
    rig.assert_healthy();
}

#[test]
fn a_slow_disk_is_given_time() {
    let mut rig = Rig::new();
    hang(&mut rig, 25);
    assert!(rig.wait().is_pending());
    rig.ide.drive(ROOT).fault = None;
    assert_eq!((rig.wait(), resets(&rig)), (DONE, 0));
}

#[test]
fn a_hung_disk_is_reset_unseen_and_a_held_command_outlives_that() {
    let mut rig = Rig::new();
    hang(&mut rig, 31);
    rig.guest.issue(read(5), SECTOR);
    assert_eq!(
        (rig.wait(), resets(&rig), rig.interrupts()),
        (TIMEOUT, 1, 0)
    );
    rig.decide(Verdict::Pass);
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    rig.assert_healthy();
}

#[test]
fn our_reset_does_not_turn_on_a_cache_that_the_guest_turned_off() {
    let mut rig = Rig::new();
    rig.ide.drive(ROOT).forgetful = true;
    rig.pass(Fis::set_write_cache(false));
    rig.guest.acknowledge();
    hang(&mut rig, 31);
    assert_eq!(rig.wait(), TIMEOUT);
    assert!(!rig.ide.drive(ROOT).medium.is_caching());
}

#[test]
fn our_reset_does_not_change_what_the_gate_is_asked() {
    for opcode in [WRITE_DMA, WRITE_SECTORS] {
        let mut rig = Rig::with(Drive::disk("root", 512).with_word(85, 0), Drive::optical());
        rig.pass(Fis::set_write_cache(true));
        rig.guest.acknowledge();
        rig.guest.issue(Fis::short(opcode, 5, 1), SECTOR);
        rig.guest.write_data(&[1; 512], Width::Word);
        rig.turn();
        hang(&mut rig, 31);
        assert_eq!(rig.wait(), TIMEOUT);
        rig.decide(Verdict::Pass);
        assert_eq!(rig.gate.events[0], rig.gate.events[1]);
    }
}

#[test]
fn a_disk_that_no_reset_helps_does_not_look_ready() {
    let mut rig = Rig::new();
    hang(&mut rig, 31);
    let result = rig.watch(|rig| {
        rig.ide.drive(ROOT).fault = Some(Fault::Hang);
        rig.ide.clock.advance(Duration::from_secs(5));
    });
    assert_eq!((result, resets(&rig)), (TIMEOUT, 1));
    assert_eq!(rig.guest.read(STATUS), BSY);
}

#[test]
fn the_guests_reset_does_not_wait_for_our_command_which_starts_again() {
    let mut rig = Rig::new();
    hang(&mut rig, 0);
    rig.guest.reset();
    assert_eq!(rig.guest.acknowledge(), (0, 0));
    assert_eq!((rig.wait(), rig.interrupts()), (DONE, 0));
    assert_eq!(
        rig.guest.mediator.buffer()[..4096],
        rig.ide.drive(ROOT).contents(8, 8)
    );
    rig.assert_healthy();
}
