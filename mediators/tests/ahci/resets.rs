//! The guest stops, resets or unplugs the controller.

use std::time::Duration;

use lostwax_hal::{Access, DiskOp, Ticket, Verdict};

use super::{DONE, Rig, SECTOR, queued_read, read, sectors};
use lostwax_sim::ahci::guest::ROOT;
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::Fis;
use lostwax_sim::gate::Event;

const A_WHILE: Duration = Duration::from_secs(5);

/// Each way to take back all commands, and to bring the port up again.
const RESETS: [fn(&mut Rig); 3] = [
    |rig| rig.guest.restart(),
    |rig| {
        rig.guest.write(CMD, CMD_FRE);
        rig.hba.step();
        rig.guest.write(SCTL, 1);
        rig.hba.clock.advance(Duration::from_millis(1));
        rig.guest.write(SCTL, 0);
        rig.guest.write(CMD, CMD_FRE | CMD_ST);
    },
    |rig| {
        rig.guest.write_host_control(GHC_AE | GHC_HR).unwrap();
        rig.guest.start();
    },
];

#[test]
fn a_reset_cancels_held_commands() {
    for reset in RESETS {
        let mut rig = Rig::new();
        rig.guest.issue(2, queued_read(2, 10), SECTOR);
        rig.guest.issue(6, queued_read(6, 11), SECTOR);
        rig.release();
        rig.gate.events.clear();

        reset(&mut rig);
        assert_eq!(rig.guest.doorbells(), (0, 0));
        assert!(!rig.guest.mediator.is_transparent());
        rig.decide(2, Verdict::Pass);
        rig.hba.step();

        assert_eq!(rig.gate.events, [2, 6].map(|n| Event::Cancelled(Ticket(n))));
        assert_eq!(rig.commands(), []);
        rig.assert_healthy();
    }
}

#[test]
fn a_ticket_is_cancelled_before_it_names_the_slots_next_command() {
    for reset in RESETS {
        let mut rig = Rig::new();
        rig.guest.issue(0, read(10), SECTOR);
        rig.release();
        reset(&mut rig);
        rig.guest.issue(0, read(20), SECTOR);
        rig.release();
        let asked = |lba| Event::Asked(Ticket(0), Access::Read(sectors(lba, 1)));
        let expected = [asked(10), Event::Cancelled(Ticket(0)), asked(20)];
        assert_eq!(rig.gate.events, expected);
    }
}

#[test]
fn a_reset_takes_back_a_running_stand_in() {
    for reset in RESETS {
        let mut rig = Rig::new();
        rig.guest.issue(0, read(10), SECTOR);
        let header = rig.guest.header(0);
        rig.decide(0, Verdict::Served);
        reset(&mut rig);
        assert_eq!(rig.guest.header(0)[8..], header[8..]);
        assert!(rig.guest.mediator.is_transparent());
    }
}

#[test]
fn background_work_keeps_away_after_a_reset_until_the_guest_has_settled() {
    let settles: [fn(&mut Rig); 2] = [
        |rig| rig.hba.clock.advance(A_WHILE),
        |rig| rig.pass(read(1)),
    ];
    let mut rig = Rig::new();
    for (reset, settle) in RESETS.iter().flat_map(|r| settles.map(|s| (r, s))) {
        reset(&mut rig);
        assert!(!rig.guest.mediator.is_available());
        settle(&mut rig);
        assert!(rig.guest.mediator.is_available());
    }
}

#[test]
fn our_command_never_splits_a_software_reset() {
    let mut rig = Rig::new();
    rig.pass(Fis::control(true));
    rig.hba.clock.advance(A_WHILE);
    assert!(!rig.guest.mediator.is_available());
    assert!(rig.run(DiskOp::Flush).is_pending());
    rig.pass(Fis::control(false));
    assert_eq!(rig.wait(), DONE);
}

#[test]
fn our_command_waits_while_the_port_is_out_of_use() {
    let switches: [fn(&mut Rig, bool); 4] = [
        |rig, on| rig.guest.mediator.guest_configures(on).unwrap(),
        |rig, on| {
            let control = if on { GHC_AE } else { 0 };
            rig.guest.write_host_control(control).unwrap();
        },
        |rig, on| rig.guest.write(SCTL, u32::from(!on)),
        |rig, on| {
            let status = if on { TFD_READY } else { TFD_BUSY };
            rig.hba.port(ROOT).set(TFD, status);
        },
    ];
    for switch in switches {
        let mut rig = Rig::new();
        rig.guest.write(CMD, CMD_FRE);
        switch(&mut rig, false);
        assert!(rig.run(DiskOp::Flush).is_pending());
        assert_eq!(rig.commands(), []);
        switch(&mut rig, true);
        assert_eq!(rig.wait(), DONE);
    }
}
