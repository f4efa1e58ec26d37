//! Our own commands on the guest's port, unseen.

use lostwax_hal::{DiskOp, MAX_ZERO_BYTES, Span, TRANSFER_BYTES, Verdict};
use lostwax_mediators::storage::Busy;

use super::{DONE, Rig, SECTOR, queued_read, read, sectors};
use lostwax_sim::ahci::guest::ROOT;
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::pattern;
use lostwax_sim::ram::RAM_BYTES;

#[test]
fn a_whole_buffer_is_written_and_read_back() {
    for sector_bytes in [512, 4096] {
        let mut rig = Rig::with(Drive::disk("root", sector_bytes as usize));
        let count = TRANSFER_BYTES as u64 / sector_bytes;
        let span = Span::new((SECTORS - count) * sector_bytes, TRANSFER_BYTES as u64);
        let data = pattern(1, TRANSFER_BYTES);

        rig.guest.mediator.buffer().copy_from_slice(&data);
        assert_eq!(rig.run(DiskOp::Write(span)), DONE);
        assert!(rig.hba.drive(ROOT).contents(SECTORS - count, count) == data);

        rig.guest.mediator.buffer().fill(0);
        assert_eq!(rig.run(DiskOp::Read(span)), DONE);
        assert!(rig.guest.mediator.buffer() == data);
    }
}

#[test]
fn zeroing_covers_its_span_exactly_and_spares_the_buffer() {
    for count in [1, 129, MAX_ZERO_BYTES / 512] {
        let mut rig = Rig::new();
        rig.guest.mediator.buffer().fill(0xEE);
        assert_eq!(rig.run(DiskOp::Zero(sectors(100, count))), DONE);
        let drive = rig.hba.drive(ROOT);
        assert!(drive.contents(100, count) == vec![0; count as usize * 512]);
        for lba in [99, 100 + count] {
            assert_eq!(
                drive.contents(lba, 1),
                Drive::disk("new", 512).contents(lba, 1)
            );
        }
        assert!(rig.guest.mediator.buffer() == vec![0xEE; TRANSFER_BYTES]);
    }
}

#[test]
fn a_loan_changes_no_register_and_no_memory_and_raises_no_interrupt() {
    let states: [fn(&mut Rig); 4] = [
        |_running| {},
        |interrupt_pending| interrupt_pending.pass(queued_read(0, 5)),
        |list_stopped| {
            list_stopped.guest.write(CMD, CMD_FRE);
            list_stopped.hba.step();
        },
        |just_reset| {
            just_reset.guest.write_host_control(GHC_HR).unwrap();
            just_reset.guest.write_host_control(GHC_AE).unwrap();
        },
    ];
    for enter in states {
        let mut rig = Rig::new();
        enter(&mut rig);
        let registers = rig.guest.all_registers();
        let memory = rig.hba.ram.get(0, RAM_BYTES as usize);
        let (interrupts, pending) = (rig.hba.interrupts(), rig.hba.is_interrupting());

        rig.guest.mediator.start(DiskOp::Read(sectors(8, 8)));
        let result = rig.watch(|rig| {
            assert_eq!(rig.guest.all_registers(), registers);
            assert_eq!(rig.hba.interrupts(), interrupts);
            assert!(!rig.guest.mediator.is_transparent());
        });

        assert_eq!(result, DONE);
        assert_eq!(rig.guest.all_registers(), registers);
        assert!(rig.hba.ram.get(0, RAM_BYTES as usize) == memory);
        assert_eq!(rig.hba.is_interrupting(), pending);
        assert_eq!(rig.hba.interrupts(), interrupts + usize::from(pending));
    }
}

#[test]
fn an_interrupt_that_the_guest_handles_during_a_loan_does_not_come_again() {
    let mut rig = Rig::new();
    rig.pass(read(5));
    rig.lend();
    assert_eq!(rig.guest.read_at(HOST_IS), 1 << ROOT);
    assert_eq!(rig.guest.acknowledge(), IS_DHRS);
    assert_eq!(rig.guest.read_at(HOST_IS), 0);
    assert_eq!(rig.wait(), DONE);
    assert_eq!(rig.guest.read(IS), 0);
    assert_eq!(rig.hba.interrupts(), 1);
}

#[test]
fn an_interrupt_that_the_guest_unmasks_during_a_loan_comes_after_it() {
    let mut rig = Rig::new();
    rig.guest.write(IE, 0);
    rig.pass(read(5));
    rig.lend();
    rig.guest.write(IE, IS_DHRS);
    assert_eq!(rig.guest.read(IE), IS_DHRS);
    assert_eq!(rig.watch(|rig| assert_eq!(rig.hba.interrupts(), 0)), DONE);
    assert_eq!(rig.hba.interrupts(), 1);
}

#[test]
fn writes_that_need_the_port_are_busy_during_a_loan() {
    let mut rig = Rig::new();
    rig.lend();
    let registers = rig.guest.all_registers();
    for register in [CLB, CLBU, FB, FBU, CMD, SCTL, SERR] {
        assert_eq!(rig.guest.try_write(register, 0x10, u32::MAX), Err(Busy));
    }
    assert_eq!(rig.guest.write_host_control(GHC_AE | GHC_HR), Err(Busy));
    assert_eq!(rig.guest.write_host_control(GHC_IE), Err(Busy));
    assert_eq!(rig.guest.mediator.guest_configures(false), Err(Busy));
    assert_eq!(rig.guest.write_host_control(GHC_AE | GHC_IE), Ok(()));
    assert_eq!(rig.guest.all_registers(), registers);

    assert_eq!(rig.wait(), DONE);
    assert_eq!(rig.guest.try_write(CMD, CMD_FRE, u32::MAX), Ok(()));
}

#[test]
fn commands_issued_during_a_loan_run_after_it() {
    for (fis, held) in [
        (queued_read(0, 5), (1, 1)),
        (Fis::command(IDENTIFY, 0, 0), (1, 0)),
    ] {
        let mut rig = Rig::new();
        rig.lend();
        rig.guest.issue(0, fis, SECTOR);
        let result = rig.watch(|rig| {
            rig.decide(0, Verdict::Pass);
            assert_eq!(rig.guest.doorbells(), held);
        });
        assert_eq!(result, DONE);
        rig.release();
        rig.hba.step();
        assert_eq!(rig.commands(), [(FLUSH_EXT, 0), (fis.opcode(), fis.lba())]);
        assert_eq!(rig.hba.interrupts(), 1);
    }
}

#[test]
fn a_loan_keeps_held_commands_and_a_tag_that_is_not_yet_issued() {
    let mut rig = Rig::new();
    rig.guest.issue(0, queued_read(0, 5), SECTOR);
    rig.guest.write(SACT, 0b10);
    rig.release();
    assert_eq!(rig.run(DiskOp::Flush), DONE);
    assert_eq!(rig.guest.doorbells(), (0b01, 0b11));
    rig.decide(0, Verdict::Pass);
    rig.hba.step();
    assert_eq!(rig.guest.doorbells(), (0, 0b10));
}

#[test]
fn our_command_waits_for_those_in_flight_and_goes_before_new_ones() {
    let mut rig = Rig::new();
    rig.guest.issue(0, queued_read(0, 10), SECTOR);
    rig.decide(0, Verdict::Pass);
    rig.guest.mediator.start(DiskOp::Flush);
    rig.guest.issue(1, queued_read(1, 11), SECTOR);
    assert!(rig.poll().is_pending());
    assert_eq!(rig.watch(|rig| rig.decide(1, Verdict::Pass)), DONE);
    rig.release();
    rig.hba.step();
    let expected = [(READ_QUEUED, 10), (FLUSH_EXT, 0), (READ_QUEUED, 11)];
    assert_eq!(rig.commands(), expected);
}

#[test]
fn a_link_that_sleeps_to_save_power_can_be_borrowed() {
    let mut rig = Rig::new();
    rig.hba.port(ROOT).set(SSTS, SSTS_SLUMBER);
    assert_eq!(rig.run(DiskOp::Flush), DONE);
}

#[test]
fn a_guest_that_stops_its_port_does_not_wait_a_loan_to_see_it_stop() {
    let mut rig = Rig::new();
    rig.guest.write(CMD, CMD_FRE);
    rig.guest.mediator.start(DiskOp::Flush);
    assert!(rig.poll().is_pending());
    rig.hba.step();
    assert_eq!(rig.guest.read(CMD) & CMD_CR, 0);
    assert_eq!(rig.wait(), DONE);
}
