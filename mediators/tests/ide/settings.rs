//! Following the disk's write cache, and the size of its blocks.

use lostwax_hal::{Access, Verdict, Width};
use lostwax_sim::ata::*;
use lostwax_sim::ide::regs::*;

use super::{FAILURE, ROOT, Rig, SUCCESS};

fn is_durable(rig: &mut Rig) -> bool {
    let access = rig.access(Fis::command(WRITE_DMA_EXT, 0, 1));
    matches!(access, Access::Write { durable: true, .. })
}

/// How many sectors the first block of a READ MULTIPLE has.
fn block_sectors(rig: &mut Rig) -> usize {
    rig.guest.issue(Fis::short(READ_MULTIPLE, 0, 255), &[]);
    rig.decide(Verdict::Pass);
    let mut sectors = 0;
    while rig.guest.read(STATUS) & DRQ != 0 {
        rig.guest.read_data(512, Width::Dword);
        sectors += 1;
    }
    rig.guest.reset();
    sectors
}

#[test]
fn every_write_is_durable_while_the_cache_is_off() {
    let rig = &mut Rig::new();
    assert_eq!(rig.access(Fis::set_write_cache(false)), Access::Flush);
    assert!(!is_durable(rig));
    for (on, fault, durable) in [
        (false, None, true),
        (true, Some(Fault::Abort), true),
        (true, None, false),
    ] {
        rig.ide.drive(ROOT).fault = fault;
        rig.pass(Fis::set_write_cache(on));
        rig.guest.acknowledge();
        assert_eq!(is_durable(rig), durable);
    }
}

#[test]
fn a_cache_that_starts_off_may_be_off_again_after_a_reset() {
    let rig = &mut Rig::with(Drive::disk("root", 512).with_word(85, 0), Drive::optical());
    rig.pass(Fis::set_write_cache(true));
    rig.guest.acknowledge();
    assert!(!is_durable(rig));
    rig.guest.reset();
    assert!(is_durable(rig));
}

#[test]
fn blocks_have_the_last_size_that_the_disk_accepted() {
    let rig = &mut Rig::new();
    assert_eq!(block_sectors(rig), 16);
    for (size, outcome, expected) in [(4, SUCCESS, 4), (3, FAILURE, 4), (128, SUCCESS, 128)] {
        rig.pass(Fis::command(SET_MULTIPLE, 0, size));
        assert_eq!(rig.guest.acknowledge(), outcome);
        assert_eq!(block_sectors(rig), expected);
    }
}

#[test]
fn a_disk_with_no_block_size_aborts_the_commands_that_need_one() {
    let rig = &mut Rig::with(Drive::disk("root", 512).with_word(59, 0), Drive::optical());
    rig.pass(Fis::short(WRITE_MULTIPLE, 0, 1));
    assert_eq!(rig.guest.acknowledge(), FAILURE);
}

#[test]
fn we_learn_with_the_guest_what_a_reset_has_changed() {
    let rig = &mut Rig::new();
    rig.ide.drive(ROOT).forgetful = true;
    for fis in [
        Fis::set_write_cache(false),
        Fis::command(SET_MULTIPLE, 0, 2),
    ] {
        rig.pass(fis);
        assert_eq!(rig.guest.acknowledge(), SUCCESS);
    }
    rig.guest.reset();
    rig.pass(Fis::command(IDENTIFY, 0, 0));
    rig.guest.acknowledge();
    assert_eq!(rig.guest.read_data(512, Width::Dword)[20..24], *b"orto");
    assert!(!is_durable(rig));
    assert_eq!(block_sectors(rig), 16);
}
