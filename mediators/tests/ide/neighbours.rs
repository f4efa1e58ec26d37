//! The other device on the cable, and the other channel.

use lostwax_hal::{DiskOp, Verdict, Width};
use lostwax_mediators::storage::Place;
use lostwax_sim::ata::*;
use lostwax_sim::ide::guest::BUFFER;
use lostwax_sim::ide::regs::*;

use super::{DONE, ROOT, Rig, SECTOR, SUCCESS, read};

#[test]
fn a_packet_given_during_a_loan_runs_after_it_and_is_not_cut_into() {
    let mut rig = Rig::new();
    rig.guest.at = ROOT.neighbour();
    rig.lend();
    rig.guest.issue(Fis::command(PACKET, 0, 0), &[]);
    assert_eq!(
        rig.watch(|rig| assert_eq!(rig.guest.read(STATUS) & BSY, BSY)),
        DONE
    );
    rig.turn();
    assert_eq!(rig.guest.read(STATUS), IDLE | DRQ);

    assert!(rig.run(DiskOp::Flush).is_pending());
    rig.guest.write_data(&[0; 12], Width::Word);
    assert!(rig.wait().is_pending());
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    assert_eq!(rig.wait(), DONE);
    assert_eq!(rig.ide.drive(ROOT.neighbour()).commands(), [(PACKET, 0)]);
    assert_eq!((rig.interrupts(), rig.gate.events), (1, vec![]));
}

#[test]
fn each_devices_signature_outlives_a_loan() {
    let mut rig = Rig::new();
    rig.guest.reset();
    rig.guest.read(STATUS);
    assert_eq!(rig.run(DiskOp::Flush), DONE);
    for (device, signature) in [(DEV, [1, 1, 0, 0, IDLE]), (0, [1, 1, 0x14, 0xEB, 0])] {
        rig.guest.write(DEVICE, device);
        let registers = [COUNT, LBA_LOW, LBA_MID, LBA_HIGH, STATUS];
        assert_eq!(
            registers.map(|register| rig.guest.read(register)),
            signature
        );
    }
}

#[test]
fn another_disk_on_the_cable_is_not_gated() {
    let mut rig = Rig::with(Drive::disk("root", 512), Drive::disk("other", 512));
    rig.guest.at = ROOT.neighbour();
    rig.guest.issue(Fis::short(WRITE_SECTORS, 5, 1), &[]);
    rig.turn();
    rig.guest.write_data(&[7; 512], Width::Dword);
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    rig.guest.issue(read(5), SECTOR);
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    assert_eq!(rig.ide.ram.get(BUFFER, 512), [7; 512]);
    assert_eq!((rig.commands(), rig.gate.events), (vec![], vec![]));
}

#[test]
fn selecting_the_other_device_while_ours_is_busy_is_no_way_round_the_gate() {
    let mut rig = Rig::new();
    rig.ide.channel(ROOT.channel).strict = false;
    rig.guest.issue(read(5), SECTOR);
    rig.gate.on(0, |_| Verdict::Pass);
    rig.guest.mediator.release(&mut rig.gate);
    // The disk ignores this, and stays selected.
    rig.guest.write(DEVICE, 0xE0);
    rig.ide.step();
    rig.guest.write(COMMAND, WRITE_SECTORS);
    rig.turn();
    rig.guest.write_data(&[7; 2048], Width::Word);
    rig.turn();
    assert_eq!(rig.commands(), [(READ_DMA_EXT, 5)]);
}

#[test]
fn the_other_channels_bus_master_is_the_guests_even_during_a_loan() {
    let mut rig = Rig::new();
    rig.lend();
    let place = |offset, width| Place {
        window: 2,
        offset,
        width,
    };
    let mediator = &mut rig.guest.mediator;
    mediator
        .guest_write(place(4, Width::Dword), 0x1234)
        .unwrap();
    mediator
        .guest_write(place(0, Width::Byte), BM_START.into())
        .unwrap();
    assert_eq!(
        mediator.guest_read(place(2, Width::Byte)),
        Ok(BM_ACTIVE.into())
    );
    assert_eq!(rig.ide.channel(0).read(BM_TABLE, Width::Dword), 0x1234);
    assert_eq!(rig.wait(), DONE);
}
