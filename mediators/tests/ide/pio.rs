//! Reads and writes through the data register.

use lostwax_hal::{Access, DiskOp, Ticket, Verdict, Width};
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;
use lostwax_sim::ide::regs::*;
use lostwax_sim::pattern;

use super::{DONE, FAILURE, ROOT, Rig, SUCCESS, sectors};

/// What an interrupt handler reads when a block is ready to move.
const BLOCK: (u8, u8) = (BM_INTERRUPT, IDLE | DRQ);

/// More than one piece, and not a whole number of blocks.
const LONG: u16 = 128 + 20;
const BYTES: usize = LONG as usize * 512;

#[test]
fn a_read_has_an_interrupt_before_each_block() {
    let ways = [
        (Fis::short(READ_SECTORS, 3, LONG as u8), 1, Width::Word),
        (Fis::command(READ_SECTORS_EXT, 3, LONG), 1, Width::Dword),
        (Fis::short(READ_MULTIPLE, 3, LONG as u8), 16, Width::Dword),
        (Fis::command(READ_MULTIPLE_EXT, 3, LONG), 16, Width::Word),
    ];
    for (fis, block_sectors, width) in ways {
        let mut rig = Rig::new();
        let expected = rig.ide.drive(ROOT).contents(3, LONG.into());
        rig.guest.issue(fis, &[]);
        for (n, block) in expected.chunks(block_sectors * 512).enumerate() {
            assert_eq!((rig.interrupts(), rig.guest.read(STATUS) & BSY), (n, BSY));
            assert!(!rig.guest.mediator.is_transparent());
            rig.decide(Verdict::Pass);
            assert_eq!(rig.guest.acknowledge(), BLOCK);
            assert_eq!(rig.guest.read_data(block.len(), width), block);
        }
        assert_eq!(rig.guest.acknowledge(), (0, IDLE));
        let pieces = [sectors(3, 128), sectors(131, 20)];
        assert_eq!(
            rig.gate.events,
            pieces.map(|span| Event::Asked(Ticket(0), Access::Read(span)))
        );
        rig.assert_healthy();
    }
}

#[test]
fn a_write_has_an_interrupt_after_each_block() {
    let ways = [
        (Fis::short(WRITE_SECTORS, 3, LONG as u8), 1, Width::Dword),
        (Fis::command(WRITE_SECTORS_EXT, 3, LONG), 1, Width::Word),
        (Fis::short(WRITE_MULTIPLE, 3, LONG as u8), 16, Width::Word),
        (Fis::command(WRITE_MULTIPLE_EXT, 3, LONG), 16, Width::Dword),
        (
            Fis::command(WRITE_MULTIPLE_FUA_EXT, 3, LONG),
            16,
            Width::Dword,
        ),
    ];
    for (fis, block_sectors, width) in ways {
        let (mut rig, data) = (Rig::new(), pattern(9, BYTES));
        rig.guest.issue(fis, &[]);
        for (n, block) in data.chunks(block_sectors * 512).enumerate() {
            assert_eq!(
                (rig.interrupts(), rig.guest.acknowledge().1),
                (n, IDLE | DRQ)
            );
            rig.guest.write_data(block, width);
            assert_eq!(rig.guest.read(ALT_STATUS) & BSY, BSY);
            rig.decide(Verdict::Pass);
        }
        assert_eq!(rig.guest.acknowledge(), SUCCESS);
        assert!(rig.ide.drive(ROOT).contents(3, LONG.into()) == data);

        let durable = fis.is_fua();
        let asked = |span| Event::Asked(Ticket(0), Access::Write { span, durable });
        assert_eq!(
            rig.gate.events,
            [sectors(3, 128), sectors(131, 20)].map(asked)
        );
        let log = rig.ide.drive(ROOT).log.clone();
        assert!(
            log.iter()
                .filter(|fis| fis.is_write())
                .map(Fis::is_fua)
                .eq([durable; 2])
        );
        rig.assert_healthy();
    }
}

#[test]
fn the_engine_can_serve_both_ways() {
    let mut rig = Rig::with(Drive::disk("root", 4096), Drive::optical());
    rig.guest.issue(Fis::short(READ_SECTORS, 0, 1), &[]);
    rig.gate.on(0, |payload| {
        payload.write(0, &pattern(7, 4096)).unwrap();
        assert!(payload.write(4096, &[0]).is_err());
        Verdict::Served
    });
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), BLOCK);
    assert_eq!(rig.guest.read_data(4096, Width::Word), pattern(7, 4096));

    rig.guest.issue(Fis::short(WRITE_SECTORS, 0, 1), &[]);
    rig.guest.write_data(&pattern(8, 4096), Width::Word);
    rig.gate.on(0, |payload| {
        let mut data = [0; 4096];
        payload.read(0, &mut data).unwrap();
        assert_eq!(data[..], pattern(8, 4096));
        Verdict::Served
    });
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), SUCCESS);
    assert_eq!(rig.commands(), [(CHECK_POWER_MODE, 0); 2]);
}

#[test]
fn the_gates_refusal_and_the_disks_error_both_reach_the_guest() {
    for (verdict, fault) in [(Verdict::Fail, None), (Verdict::Pass, Some(Fault::Abort))] {
        for opcode in [READ_SECTORS, WRITE_SECTORS] {
            let mut rig = Rig::new();
            rig.ide.drive(ROOT).fault = fault;
            rig.guest.issue(Fis::short(opcode, 5, 1), &[]);
            rig.guest.write_data(&[1; 512], Width::Word);
            rig.decide(verdict);
            assert_eq!((rig.interrupts(), rig.guest.acknowledge()), (1, FAILURE));
            assert_eq!(rig.guest.read(ERROR), ABRT);
            rig.assert_healthy();
        }
    }
}

#[test]
fn a_bus_error_in_our_dma_fails_the_guests_read() {
    let mut rig = Rig::new();
    rig.guest.issue(Fis::short(READ_SECTORS, 5, 1), &[]);
    rig.decide(Verdict::Pass);
    rig.ide.channel(ROOT.channel).bm_status |= BM_ERROR;
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), FAILURE);
    rig.assert_healthy();
}

#[test]
fn a_driver_that_polls_gets_no_interrupt() {
    let mut rig = Rig::new();
    rig.guest.write(CONTROL, NIEN);
    rig.guest.issue(Fis::short(READ_SECTORS, 5, 2), &[]);
    for lba in [5, 6] {
        rig.decide(Verdict::Pass);
        assert_eq!(rig.guest.read(ALT_STATUS), IDLE | DRQ);
        assert_eq!(
            rig.guest.read_data(512, Width::Word),
            rig.ide.drive(ROOT).contents(lba, 1)
        );
    }
    assert_eq!((rig.guest.read(ALT_STATUS), rig.interrupts()), (IDLE, 0));
}

#[test]
fn our_command_goes_between_pieces_and_not_between_blocks() {
    let mut rig = Rig::new();
    rig.guest
        .issue(Fis::command(WRITE_MULTIPLE_EXT, 3, LONG), &[]);
    rig.guest.mediator.start(DiskOp::Flush);
    for _ in 0..128 / 16 {
        assert_eq!(rig.guest.acknowledge().1, IDLE | DRQ);
        assert!(rig.wait().is_pending());
        rig.guest.write_data(&[1; 16 * 512], Width::Dword);
        rig.decide(Verdict::Pass);
    }
    assert_eq!(rig.wait(), DONE);
    rig.turn();
    assert_eq!(rig.guest.acknowledge(), BLOCK);
    assert_eq!(rig.commands()[7..], [(FLUSH_EXT, 0), (WRITE_DMA_EXT, 3)]);
}

#[test]
fn a_reset_ends_a_transfer_at_any_point() {
    for opcode in [READ_SECTORS, WRITE_SECTORS] {
        for steps in 0..4 {
            let mut rig = Rig::new();
            let stages: [fn(&mut Rig); 3] = [
                |rig| rig.guest.write_data(&[1; 512], Width::Word),
                |rig| {
                    rig.gate.on(0, |_| Verdict::Pass);
                    rig.guest.mediator.release(&mut rig.gate);
                },
                |rig| rig.ide.step(),
            ];
            rig.guest.issue(Fis::short(opcode, 5, 2), &[]);
            stages[..steps].iter().for_each(|stage| stage(&mut rig));
            rig.guest.reset();
            assert!(rig.ide.drive(ROOT).is_untouched());
            rig.assert_healthy();
        }
    }
}
