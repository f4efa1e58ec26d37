//! Our own commands on the guest's channel, unseen.

use std::time::Duration;

use lostwax_hal::{DiskOp, MAX_ZERO_BYTES, TRANSFER_BYTES, Verdict, Width};
use lostwax_mediators::storage::Busy;
use lostwax_sim::ata::*;
use lostwax_sim::ide::regs::*;
use lostwax_sim::pattern;
use lostwax_sim::ram::RAM_BYTES;

use super::{DONE, ROOT, Rig, SECTOR, SUCCESS, read, sectors};

const A_WHILE: Duration = Duration::from_secs(5);

/// The registers that a write can put back, as a guest with no mediator would read them.
fn real_registers(rig: &Rig) -> Vec<u32> {
    let mut channel = rig.ide.channel(ROOT.channel);
    let bytes = (COUNT..=DEVICE)
        .chain([BM_COMMAND])
        .map(|r| (r, Width::Byte));
    let all = bytes.chain([(BM_TABLE, Width::Dword)]);
    all.map(|(register, width)| channel.read(register, width))
        .collect()
}

#[test]
fn the_longest_operations_cover_their_spans_exactly() {
    let mut rig = Rig::new();
    let (count, data) = (TRANSFER_BYTES as u64 / 512, pattern(1, TRANSFER_BYTES));
    let span = sectors(SECTORS - count, count);
    rig.guest.mediator.buffer().copy_from_slice(&data);
    assert_eq!(rig.run(DiskOp::Write(span)), DONE);
    rig.guest.mediator.buffer().fill(0);
    assert_eq!(rig.run(DiskOp::Read(span)), DONE);

    let zeros = sectors(100, MAX_ZERO_BYTES / 512);
    assert_eq!(rig.run(DiskOp::Zero(zeros)), DONE);
    let medium = rig.ide.drive(ROOT).medium.clone();
    assert!(rig.guest.mediator.buffer() == data && medium.peek(span) == data);
    let around = [sectors(99, 1), zeros, sectors(zeros.end() / 512, 1)];
    assert_eq!(
        around.map(|span| medium.is_zero(span)),
        [false, true, false]
    );
}

#[test]
fn a_loan_changes_no_register_and_no_memory_and_raises_no_interrupt() {
    let states: [fn(&mut Rig); 4] = [
        |just_reset| just_reset.guest.reset(),
        |failed| {
            failed.pass(read(SECTORS));
            failed.guest.acknowledge();
        },
        |bus_master_events_uncleared| {
            let rig = bus_master_events_uncleared;
            rig.guest.write(BM_STATUS, BM_CAPABLE);
            rig.ide.channel(ROOT.channel).bm_status |= BM_ERROR | BM_INTERRUPT;
        },
        |halfway_through_a_command| {
            for (register, value) in [
                (DEVICE, 0xF0),
                (LBA_MID, 1),
                (LBA_MID, 2),
                (BM_TABLE + 1, 3),
            ] {
                halfway_through_a_command.guest.write(register, value);
            }
        },
    ];
    for enter in states {
        let mut rig = Rig::new();
        enter(&mut rig);
        rig.guest.read(STATUS);
        let seen = |rig: &mut Rig| (rig.guest.all_registers(), rig.interrupts());
        let (before, real) = (seen(&mut rig), real_registers(&rig));
        let memory = rig.ide.ram.get(0, RAM_BYTES as usize);

        for op in [
            DiskOp::Read(sectors(8, 8)),
            DiskOp::Write(sectors(8, 8)),
            DiskOp::Flush,
        ] {
            rig.guest.mediator.start(op);
            assert_eq!(rig.watch(|rig| assert_eq!(seen(rig), before)), DONE);
            assert_eq!(
                (seen(&mut rig), real_registers(&rig)),
                (before.clone(), real.clone())
            );
        }
        assert!(rig.ide.ram.get(0, RAM_BYTES as usize) == memory);
    }
}

#[test]
fn what_the_guest_writes_during_a_loan_it_reads_back_and_the_controller_gets() {
    let (mut lent, mut plain) = (Rig::new(), Rig::new());
    lent.lend();
    for rig in [&mut lent, &mut plain] {
        for (register, value) in (COUNT..=DEVICE).cycle().zip(0x50..0x5A) {
            rig.guest.write(register, value);
        }
        rig.guest.store(BM_TABLE, Width::Dword, 0x1234_5677);
        rig.guest.write(BM_STATUS, BM_CAPABLE);
        rig.guest.write(BM_COMMAND, BM_START);
    }
    let expected = plain.guest.all_registers();
    assert_eq!(
        lent.watch(|rig| assert_eq!(rig.guest.all_registers(), expected)),
        DONE
    );
    assert_eq!(lent.guest.all_registers(), expected);
    assert_eq!(real_registers(&lent), real_registers(&plain));
    assert_eq!(
        lent.guest.mediator.buffer()[..4096],
        lent.ide.drive(ROOT).contents(8, 8)
    );
}

#[test]
fn a_command_given_during_a_loan_runs_after_it() {
    let mut rig = Rig::new();
    rig.lend();
    rig.guest.issue(read(5), SECTOR);
    let result = rig.watch(|rig| {
        rig.decide(Verdict::Pass);
        assert_eq!(
            (rig.guest.read(STATUS) & BSY, rig.guest.read(BM_STATUS)),
            (BSY, BM_ACTIVE)
        );
    });
    assert_eq!(result, DONE);
    rig.turn();
    assert_eq!((rig.interrupts(), rig.guest.acknowledge()), (1, SUCCESS));
    assert_eq!(rig.commands(), [(READ_DMA_EXT, 8), (READ_DMA_EXT, 5)]);
}

#[test]
fn our_command_goes_before_a_held_one() {
    let mut rig = Rig::new();
    rig.guest.issue(read(5), SECTOR);
    rig.guest.mediator.start(DiskOp::Flush);
    rig.decide(Verdict::Pass);
    assert_eq!(rig.wait(), DONE);
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    assert_eq!(rig.commands(), [(FLUSH_EXT, 0), (READ_DMA_EXT, 5)]);
}

#[test]
fn our_command_waits_until_the_guest_has_handled_its_interrupt() {
    for fis in [read(5), Fis::command(FLUSH_EXT, 0, 0)] {
        let mut rig = Rig::new();
        rig.pass(fis);
        rig.guest.read(ALT_STATUS);
        assert!(rig.run(DiskOp::Flush).is_pending());
        assert!(rig.ide.channel(ROOT.channel).line);
        assert_eq!(rig.guest.acknowledge(), SUCCESS);
        assert_eq!(rig.wait(), DONE);
    }
}

#[test]
fn a_guest_that_never_handles_it_delays_us_only_for_a_while() {
    let mut rig = Rig::new();
    rig.pass(read(5));
    assert!(rig.run(DiskOp::Flush).is_pending());
    rig.ide.clock.advance(A_WHILE);
    assert_eq!(rig.wait(), DONE);
    assert_eq!((rig.interrupts(), rig.guest.acknowledge()), (1, SUCCESS));
}

#[test]
fn an_interrupt_that_the_guest_unmasks_during_a_loan_is_not_ours() {
    let mut rig = Rig::new();
    rig.guest.write(CONTROL, NIEN);
    rig.lend();
    rig.guest.write(CONTROL, 0);
    assert_eq!((rig.wait(), rig.interrupts()), (DONE, 0));
    rig.pass(read(5));
    assert_eq!(rig.interrupts(), 1);
}

#[test]
fn our_command_waits_while_the_channel_is_out_of_use() {
    let switches: [fn(&mut Rig, bool); 2] = [
        |rig, on| rig.guest.mediator.guest_configures(on).unwrap(),
        |rig, on| {
            rig.guest
                .write(CONTROL, if on { NIEN } else { NIEN | SRST })
        },
    ];
    for switch in switches {
        let mut rig = Rig::new();
        switch(&mut rig, false);
        rig.ide.clock.advance(A_WHILE);
        assert!(rig.run(DiskOp::Flush).is_pending() && !rig.guest.mediator.is_available());
        switch(&mut rig, true);
        assert_eq!(
            (rig.wait(), rig.guest.mediator.is_available()),
            (DONE, false)
        );
        rig.ide.clock.advance(A_WHILE);
        assert!(rig.guest.mediator.is_available());
    }
}

#[test]
fn the_controller_cannot_be_moved_during_a_loan() {
    let mut rig = Rig::new();
    rig.lend();
    assert_eq!(rig.guest.mediator.guest_configures(false), Err(Busy));
}
