//! The guest's DMA commands: held, passed, served, failed and taken back.

use lostwax_hal::{Access, NotGuestMemory, Ticket, Verdict, Width};
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;
use lostwax_sim::ide::guest::{self, BUFFER, TABLE};
use lostwax_sim::ide::regs::*;
use lostwax_sim::pattern;
use lostwax_sim::ram::RAM_BYTES;

use super::{FAILURE, ROOT, Rig, SECTOR, SUCCESS, read, sectors};

#[test]
fn a_held_command_looks_like_a_slow_one() {
    let mut rig = Rig::new();
    rig.guest.issue(read(40), SECTOR);
    for _ in 0..3 {
        rig.turn();
        assert_eq!(
            [STATUS, ALT_STATUS].map(|r| rig.guest.read(r) & BSY),
            [BSY; 2]
        );
        assert_eq!(rig.guest.read(BM_STATUS), BM_ACTIVE);
        assert!(!rig.guest.mediator.is_transparent());
    }
    assert_eq!((rig.interrupts(), rig.commands()), (0, vec![]));

    rig.decide(Verdict::Pass);
    assert!(rig.guest.mediator.is_transparent());
    assert_eq!((rig.interrupts(), rig.guest.acknowledge()), (1, SUCCESS));
    assert_eq!(
        rig.ide.ram.get(BUFFER, 512),
        rig.ide.drive(ROOT).contents(40, 1)
    );
}

#[test]
fn the_gate_hears_of_both_bytes_of_each_field_only_for_48_bits() {
    let (mut rig, lba) = (Rig::new(), 0xA1B2_C3D4_E5F6);
    for (count, long, short) in [(0x0F03, 0x0F03, 3), (0, 65536, 256)] {
        let span = sectors(lba, long);
        assert_eq!(
            rig.access(Fis::command(READ_DMA_EXT, lba, count)),
            Access::Read(span)
        );
        for (opcode, durable) in [(WRITE_DMA_EXT, false), (WRITE_DMA_FUA_EXT, true)] {
            assert_eq!(
                rig.access(Fis::command(opcode, lba, count)),
                Access::Write { span, durable }
            );
        }
        let fis = Fis::short(READ_DMA, 0x7D4_E5F6, count as u8);
        assert_eq!(rig.access(fis), Access::Read(sectors(0x7D4_E5F6, short)));
    }
    for opcode in [FLUSH_EXT, STANDBY_IMMEDIATE] {
        assert_eq!(rig.access(Fis::command(opcode, 0, 0)), Access::Flush);
    }
}

#[test]
fn a_held_command_cannot_be_changed() {
    let mut rig = Rig::new();
    rig.guest.issue(read(40), SECTOR);
    rig.turn();
    for (register, value) in [(LBA_LOW, 9), (DEVICE, 0), (COMMAND, WRITE_DMA_EXT)] {
        rig.guest.write(register, value);
    }
    rig.decide(Verdict::Pass);
    assert_eq!(rig.commands(), [(READ_DMA_EXT, 40)]);
}

#[test]
fn the_gate_is_asked_once_the_bus_master_has_started_whichever_came_first() {
    let (command, start) = (
        (COMMAND, READ_DMA_EXT),
        (BM_COMMAND, BM_TO_MEMORY | BM_START),
    );
    for writes in [[command, start], [start, command]] {
        let mut rig = Rig::new();
        guest::describe(&rig.ide, SECTOR);
        rig.guest.store(BM_TABLE, Width::Dword, TABLE as u32);
        for (register, value) in guest::loads(read(40), ROOT.unit).into_iter().chain(writes) {
            rig.turn();
            assert_eq!(rig.gate.events, []);
            rig.guest.write(register, value);
        }
        rig.decide(Verdict::Pass);
        assert_eq!(rig.guest.acknowledge(), SUCCESS);
    }
}

#[test]
fn a_stand_in_ends_as_a_transfer_would_and_moves_no_data() {
    for (verdict, expected, error) in [
        (Verdict::Served, SUCCESS, 0),
        (Verdict::Fail, FAILURE, ABRT),
    ] {
        for fis in [read(40), Fis::command(WRITE_DMA_EXT, 40, 1)] {
            let mut rig = Rig::new();
            rig.guest.issue(fis, SECTOR);
            rig.gate.on(0, move |_| verdict);
            rig.guest.mediator.release(&mut rig.gate);
            assert_eq!(
                [BM_STATUS, STATUS].map(|r| rig.guest.read(r)),
                [BM_ACTIVE, BSY]
            );

            rig.ide.step();
            assert_eq!((rig.interrupts(), rig.guest.acknowledge()), (1, expected));
            assert_eq!([ERROR, LBA_LOW].map(|r| rig.guest.read(r)), [error, 40]);
            assert_eq!(rig.ide.ram.get(BUFFER, 512), [0; 512]);
            assert!(rig.ide.drive(ROOT).is_untouched());
            rig.assert_healthy();
        }
    }
}

#[test]
fn the_payload_follows_the_table() {
    // A descriptor's length of 0 stands for 64 KiB.
    let regions = [(BUFFER + 0x1000, 510), (0x1_0000, 0x1_0000), (BUFFER, 2)];
    let (mut rig, length) = (Rig::new(), 129 * 512);
    rig.guest
        .issue(Fis::command(READ_DMA_EXT, 0, 129), &regions);
    rig.gate.on(0, move |payload| {
        payload.write(0, &pattern(1, length)).unwrap();
        assert_eq!(payload.write(length as u64, &[0]), Err(NotGuestMemory));
        Verdict::Served
    });
    rig.turn();
    let pieces = regions.map(|(address, bytes)| rig.ide.ram.get(address, bytes as usize));
    assert!(pieces.concat() == pattern(1, length));
}

#[test]
fn a_table_that_never_ends_or_is_not_the_guests_is_refused() {
    for table in [0x1_0000, RAM_BYTES as u32, u32::MAX] {
        let mut rig = Rig::new();
        rig.guest.issue(read(0), SECTOR);
        rig.guest.store(BM_TABLE, Width::Dword, table);
        rig.gate.on(0, |payload| {
            assert_eq!(payload.read(1 << 40, &mut [0]), Err(NotGuestMemory));
            Verdict::Fail
        });
        rig.turn();
        assert_eq!(rig.guest.acknowledge(), FAILURE);
    }
}

#[test]
fn a_trim_reaches_the_disk_once_each_range_has_passed() {
    for (last, expected) in [(Verdict::Pass, SUCCESS), (Verdict::Fail, FAILURE)] {
        let mut rig = Rig::new();
        rig.ide.ram.put(BUFFER, &trim_list(&[(10, 2), (20, 1)]));
        rig.guest.issue(Fis::trim(1), SECTOR);
        rig.decide(Verdict::Pass);
        let (span, durable) = (sectors(20, 1), false);
        assert_eq!(
            rig.gate.events[1],
            Event::Asked(Ticket(0), Access::Clear { span, durable })
        );
        rig.decide(last);
        assert_eq!(rig.guest.acknowledge(), expected);
        assert_eq!(
            rig.ide.drive(ROOT).medium.is_zero(sectors(10, 2)),
            last == Verdict::Pass
        );
    }
}

#[test]
fn commands_that_we_cannot_follow_are_aborted_unasked() {
    let by_cylinder = Fis::command(WRITE_SECTORS, 1, 1).device(0);
    let security_erase = Fis::command(0xF4, 0, 1);
    for fis in [
        by_cylinder,
        security_erase,
        Fis::queued(WRITE_QUEUED, 0, 1, 1),
    ] {
        let mut rig = Rig::new();
        rig.guest.issue(fis, SECTOR);
        rig.turn();
        assert_eq!(rig.guest.acknowledge(), FAILURE);
        assert_eq!((rig.commands()[0].0, rig.gate.events), (NOP, vec![]));
    }
}

#[test]
fn stopping_the_bus_master_or_a_reset_takes_a_held_command_from_the_gate() {
    for (register, value) in [(BM_COMMAND, BM_TO_MEMORY), (CONTROL, SRST)] {
        let mut rig = Rig::new();
        rig.guest.issue(read(40), SECTOR);
        rig.turn();
        rig.guest.write(register, value);
        assert!(!rig.guest.mediator.is_transparent());
        rig.decide(Verdict::Pass);
        assert_eq!(rig.gate.events[1..], [Event::Cancelled(Ticket(0))]);
        rig.guest.reset();
        assert_eq!(rig.commands(), []);
        rig.assert_healthy();
    }
}

#[test]
fn commands_stay_held_while_the_controller_is_off_the_bus() {
    let mut rig = Rig::new();
    rig.guest.issue(read(40), SECTOR);
    rig.guest.mediator.guest_configures(false).unwrap();
    rig.decide(Verdict::Pass);
    assert_eq!(rig.gate.events, []);
    rig.guest.mediator.guest_configures(true).unwrap();
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
}
