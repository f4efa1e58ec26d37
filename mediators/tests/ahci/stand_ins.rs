//! Commands that the engine serves or fails, and its way to their buffers.

use lostwax_hal::{NotGuestMemory, Verdict};

use super::{Rig, SECTOR, queued_read, read};
use lostwax_sim::ahci::guest::{DATA, ROOT};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::pattern;
use lostwax_sim::ram::RAM_BYTES;

/// Four sectors, in pieces that are neither in order nor on sector boundaries.
const SCATTERED: &[(u64, u32)] = &[(DATA + 0x3000, 700), (DATA, 2), (DATA + 0x1002, 1346)];

/// Each protocol's way to move four sectors in slot 5, with the interrupt that ends it.
fn transfers() -> [(Fis, u32); 5] {
    [
        (Fis::command(READ_DMA_EXT, 8, 4), IS_DHRS),
        (Fis::command(WRITE_DMA_EXT, 8, 4), IS_DHRS),
        (Fis::command(READ_SECTORS_EXT, 8, 4), IS_PSS),
        (Fis::queued(READ_QUEUED, 5, 8, 4), IS_SDBS),
        (Fis::queued(WRITE_QUEUED, 5, 8, 4), IS_SDBS),
    ]
}

fn gathered(rig: &Rig) -> Vec<u8> {
    let piece = |&(address, bytes): &(u64, u32)| rig.hba.ram.get(address, bytes as usize);
    SCATTERED.iter().flat_map(piece).collect()
}

/// A header without its byte count.
fn as_the_guest_wrote_it(header: Vec<u8>) -> Vec<u8> {
    [&header[..4], &header[8..]].concat()
}

#[test]
fn a_served_command_completes_in_its_own_protocol_and_moves_no_data() {
    for (fis, interrupt) in transfers() {
        let mut rig = Rig::new();
        rig.guest.issue(5, fis, SCATTERED);
        rig.decide(5, Verdict::Served);
        assert_ne!(rig.guest.doorbells(), (0, 0));
        assert!(!rig.guest.mediator.is_transparent());

        rig.hba.step();
        assert_eq!(rig.guest.doorbells(), (0, 0));
        assert_eq!(rig.guest.acknowledge(), interrupt);
        assert_eq!(rig.hba.interrupts(), 1);
        assert_eq!(gathered(&rig), [0; 2048]);
        assert!(rig.hba.drive(ROOT).is_untouched());
        assert!(rig.guest.mediator.is_transparent());
    }
}

#[test]
fn the_header_is_back_with_its_byte_count_when_the_guest_hears_of_the_end() {
    for (fis, _) in transfers() {
        let mut rig = Rig::new();
        rig.guest.issue(5, fis, SCATTERED);
        let mut expected = rig.guest.header(5);
        expected[4..8].copy_from_slice(&2048_u32.to_le_bytes());
        rig.decide(5, Verdict::Served);
        rig.hba.step();
        rig.guest.read(IS);
        assert_eq!(rig.guest.header(5), expected, "{fis:x?}");
    }
}

#[test]
fn a_failed_command_ends_in_a_disk_error_that_the_guest_recovers_from() {
    for (fis, _) in transfers() {
        let mut rig = Rig::new();
        rig.guest.issue(5, fis, SCATTERED);
        let header = as_the_guest_wrote_it(rig.guest.header(5));
        rig.decide(5, Verdict::Fail);
        rig.hba.step();
        assert_eq!(rig.guest.read(IS), IS_TFES);
        assert_eq!(rig.guest.read(TFD), TFD_ABORTED);
        assert_ne!(rig.guest.doorbells(), (0, 0));
        assert!(rig.hba.drive(ROOT).is_untouched());

        rig.guest.restart();
        assert_eq!(as_the_guest_wrote_it(rig.guest.header(5)), header);
        rig.pass(Fis::command(READ_LOG_EXT, QUEUE_ERROR_LOG, 1));
        rig.assert_healthy();
    }
}

#[test]
fn stand_ins_fit_large_sectors() {
    for (verdict, interrupt) in [(Verdict::Served, IS_DHRS), (Verdict::Fail, IS_TFES)] {
        let mut rig = Rig::with(Drive::disk("root", 4096));
        rig.guest.issue(31, read(8), &[(DATA, 4096)]);
        rig.decide(31, verdict);
        rig.hba.step();
        assert_eq!(rig.guest.acknowledge(), interrupt);
    }
}

#[test]
fn stand_ins_run_beside_the_guests_own_commands() {
    let mut rig = Rig::new();
    for (slot, verdict) in (0..).zip([Verdict::Served, Verdict::Pass, Verdict::Served]) {
        rig.guest.issue(slot, queued_read(slot, 50), SECTOR);
        rig.decide(slot, verdict);
    }
    for active in [0b110, 0b100, 0] {
        rig.hba.step();
        assert_eq!(rig.guest.read(SACT), active);
    }
    let expected = rig.hba.drive(ROOT).contents(50, 1);
    assert_eq!(rig.hba.ram.get(DATA, 512), expected);
}

#[test]
fn a_slot_that_the_guest_has_filled_again_is_left_alone() {
    for (fis, _) in transfers() {
        let mut rig = Rig::new();
        rig.guest.issue(5, fis, SCATTERED);
        rig.decide(5, Verdict::Served);
        rig.hba.step();
        // A driver that polls its FIS area sees the end without reading a register.
        rig.guest.prepare(5, read(9), SECTOR);
        let next = rig.guest.header(5);
        rig.guest.write(CI, 1 << 5);
        assert_eq!(rig.guest.header(5), next);
    }
}

#[test]
fn the_payload_scatters_and_gathers_from_any_offset() {
    for cut in [1, 699, 700, 701, 702, 1024, 2047] {
        let mut rig = Rig::new();
        rig.guest.issue(0, transfers()[0].0, SCATTERED);
        rig.gate.on(0, move |payload| {
            let data = pattern(3, 2048);
            payload.write(cut as u64, &data[cut..]).unwrap();
            payload.write(0, &data[..cut]).unwrap();
            let mut tail = vec![0; 2048 - cut];
            payload.read(cut as u64, &mut tail).unwrap();
            assert_eq!(tail, data[cut..]);
            Verdict::Served
        });
        rig.release();
        rig.hba.step();
        assert_eq!(gathered(&rig), pattern(3, 2048));
        for &(address, bytes) in SCATTERED {
            assert_eq!(rig.hba.ram.get(address + u64::from(bytes), 2), [0, 0]);
        }
    }
}

#[test]
fn a_payload_that_is_short_or_not_the_guests_is_refused() {
    let bad: [&[_]; 4] = [
        &[],
        &[(DATA, 510)],
        &[(RAM_BYTES - 256, 512)],
        &[(DATA, 256), (u64::MAX - 1, 256)],
    ];
    for regions in bad {
        let mut rig = Rig::new();
        rig.guest.issue(0, read(8), regions);
        rig.gate.on(0, |payload| {
            assert_eq!(payload.write(0, &[1; 512]), Err(NotGuestMemory));
            assert_eq!(payload.read(0, &mut [0; 512]), Err(NotGuestMemory));
            Verdict::Fail
        });
        rig.release();
        rig.hba.step();
        assert_eq!(rig.guest.read(IS), IS_TFES);
    }
}
