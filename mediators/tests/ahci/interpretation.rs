//! What the gate is told of each kind of command. Opcodes are those of ACS-3.

use lostwax_hal::{Access, Span, Ticket};

use super::{Rig, SECTOR, sectors};
use lostwax_sim::ahci::guest::ROOT;
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::*;
use lostwax_sim::gate::Event;

const LBA: u64 = 0xA1B2_C3D4_E5F6;

/// What the gate is asked about `fis`, which is then withdrawn.
fn access(rig: &mut Rig, fis: Fis) -> Access {
    rig.guest.issue(9, fis, SECTOR);
    rig.release();
    let Some(Event::Asked(Ticket(9), access)) = rig.gate.events.pop() else {
        panic!("the gate was not asked about {fis:x?}");
    };
    rig.guest.restart();
    access
}

fn write(span: Span, durable: bool) -> Access {
    Access::Write { span, durable }
}

fn is_durable(rig: &mut Rig) -> bool {
    access(rig, Fis::command(WRITE_DMA_EXT, 0, 1)) == write(sectors(0, 1), true)
}

/// Runs `fis` with a gate that must not be asked. Returns the interrupt, and what the disk ran.
fn run_unasked(fis: Fis) -> (u32, u8) {
    let mut rig = Rig::new();
    rig.guest.issue(0, fis, SECTOR);
    rig.release();
    rig.hba.step();
    assert_eq!(rig.gate.events, [], "{fis:x?}");
    (rig.guest.acknowledge(), rig.commands()[0].0)
}

#[test]
fn commands_of_28_bits_take_their_top_bits_from_the_device_field() {
    let rig = &mut Rig::new();
    for (count, length) in [(0x0F03, 3), (0x0F00, 256)] {
        let fis = |opcode| Fis::command(opcode, LBA, count).device(0xE7);
        let span = sectors(0x7D4_E5F6, length);
        for opcode in [0x20, 0xC4, 0xC8] {
            assert_eq!(access(rig, fis(opcode)), Access::Read(span));
        }
        for opcode in [0x30, 0xC5, 0xCA] {
            assert_eq!(access(rig, fis(opcode)), write(span, false));
        }
    }
}

#[test]
fn commands_of_48_bits() {
    let rig = &mut Rig::new();
    for (count, length) in [(0x0F03, 0x0F03), (0, 65536)] {
        // EDK2 sets bit 7 of the device field, which means FUA only in a queued command.
        let fis = |opcode| Fis::command(opcode, LBA, count).device(0xE0);
        let span = sectors(LBA, length);
        for opcode in [0x24, 0x25, 0x29] {
            assert_eq!(access(rig, fis(opcode)), Access::Read(span));
        }
        for opcode in [0x34, 0x35, 0x39] {
            assert_eq!(access(rig, fis(opcode)), write(span, false));
        }
        for opcode in [0x3D, 0xCE] {
            assert_eq!(access(rig, fis(opcode)), write(span, true));
        }
    }
}

#[test]
fn queued_commands_count_in_the_features_field() {
    let rig = &mut Rig::new();
    for (count, length) in [(0x0F03, 0x0F03), (0, 65536)] {
        let fis = |opcode| Fis::queued(opcode, 9, LBA, count);
        let span = sectors(LBA, length);
        assert_eq!(access(rig, fis(READ_QUEUED)), Access::Read(span));
        assert_eq!(access(rig, fis(WRITE_QUEUED)), write(span, false));
        let fua = fis(WRITE_QUEUED).device(0xC0);
        assert_eq!(access(rig, fua), write(span, true));
    }
}

#[test]
fn spans_follow_the_sector_size() {
    let rig = &mut Rig::with(Drive::disk("root", 4096));
    let expected = Access::Read(Span::new(LBA * 4096, 8192));
    assert_eq!(access(rig, Fis::command(READ_DMA_EXT, LBA, 2)), expected);
}

#[test]
fn standby_sleep_and_turning_the_cache_off_count_as_flushes() {
    let rig = &mut Rig::new();
    for opcode in [0xE7, 0xEA, 0xE0, 0xE2, 0xE6] {
        assert_eq!(access(rig, Fis::command(opcode, 0, 0)), Access::Flush);
    }
    assert_eq!(access(rig, Fis::set_write_cache(false)), Access::Flush);
}

#[test]
fn every_write_is_durable_while_the_cache_is_off() {
    let rig = &mut Rig::new();
    assert!(!is_durable(rig));
    rig.pass(Fis::set_write_cache(false));
    assert!(is_durable(rig));
    rig.pass(Fis::set_write_cache(true));
    assert!(!is_durable(rig));
}

#[test]
fn a_cache_that_starts_off_may_be_off_again_after_a_reset() {
    let rig = &mut Rig::with(Drive::disk("root", 512).with_word(85, 0));
    assert!(is_durable(rig));
    rig.pass(Fis::set_write_cache(true));
    assert!(!is_durable(rig));
    rig.guest.write_host_control(GHC_AE | GHC_HR).unwrap();
    rig.guest.start();
    assert!(is_durable(rig));
}

#[test]
fn a_cache_is_only_on_once_the_disk_has_said_so() {
    let rig = &mut Rig::with(Drive::disk("root", 512).with_word(85, 0));
    rig.hba.drive(ROOT).fault = Some(Fault::Abort);
    rig.pass(Fis::set_write_cache(true));
    // Some controllers clear the slot of a command that failed.
    rig.hba.port(ROOT).set(CI, 0);
    rig.guest.restart();
    assert!(is_durable(rig));

    rig.guest.issue(0, Fis::set_write_cache(true), &[]);
    rig.release();
    rig.guest.restart();
    assert!(is_durable(rig), "after a command that was taken back");
}

#[test]
fn an_absent_cache_cannot_be_turned_on() {
    let rig = &mut Rig::with(Drive::disk("root", 512).with_word(82, 0));
    rig.pass(Fis::set_write_cache(true));
    assert!(is_durable(rig));
}

#[test]
fn commands_that_touch_no_data_reach_the_disk_unasked() {
    let transfer_mode = Fis::command(SET_FEATURES, 0, 0x46).features(0x03);
    let smart_status = Fis::command(0xB0, 0xC2_4F00, 0).features(0xDA);
    let read_log = Fis::command(0x2F, 0x10, 1);
    let identify = Fis::command(IDENTIFY, 0, 0).device(0);
    for fis in [transfer_mode, smart_status, read_log, identify] {
        let (interrupt, opcode) = run_unasked(fis);
        assert_eq!((interrupt & IS_TFES, opcode), (0, fis.opcode()));
    }
}

#[test]
fn commands_that_we_cannot_follow_fail_without_reaching_the_disk() {
    let by_cylinder = Fis::command(0xCA, 1, 1).device(0);
    let security_erase = Fis::command(0xF4, 0, 1);
    let sanitize = Fis::command(0xB4, 0, 0);
    let sct = Fis::command(0xB0, 0xC2_4FE0, 1).features(0xD6);
    let not_a_register_fis = Fis([0x46; 20]);
    for fis in [
        by_cylinder,
        security_erase,
        sanitize,
        sct,
        not_a_register_fis,
    ] {
        assert_eq!(run_unasked(fis), (IS_TFES, READ_DMA_EXT));
    }
}

#[test]
fn a_write_that_passes_lands_as_the_guest_made_it() {
    let mut rig = Rig::new();
    rig.hba.ram.put(SECTOR[0].0, &[0xAB; 512]);
    rig.pass(Fis::queued(WRITE_QUEUED, 0, SECTORS - 1, 1));
    assert_eq!(rig.hba.drive(ROOT).contents(SECTORS - 1, 1), [0xAB; 512]);
}
