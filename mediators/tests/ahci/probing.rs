//! Finding the disks.

use lostwax_hal::DiskInfo;
use lostwax_mediators::{PciId, storage};

use lostwax_hal::Attachment;
use lostwax_sim::ahci::hba::{Hba, ICH9};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ata::{Drive, Fault, Fis, IDENTIFY, SECTORS};
use lostwax_sim::clock::FakeClock;
use lostwax_sim::function::Function;
use lostwax_sim::ram::Ram;

fn disk(serial: &str) -> Option<Drive> {
    Some(Drive::disk(serial, 512))
}

fn serials(hba: &Hba) -> Vec<String> {
    let disks = hba.probe();
    disks.iter().map(|d| d.info().serial.clone()).collect()
}

fn info(drive: Drive) -> Option<DiskInfo> {
    let disks = Hba::new([Some(drive)]).probe();
    disks.first().map(|disk| disk.info().clone())
}

#[test]
fn a_sata_controller_has_a_driver_only_as_ahci() {
    let known = |subclass, interface| {
        let id = PciId {
            subclass,
            interface,
            ..ICH9
        };
        storage::driver_for::<Function, Ram, FakeClock>(id).is_some()
    };
    assert!(known(0x06, 0x01));
    assert!(!known(0x06, 0x00));
    assert!(!known(0x04, 0x00));
}

#[test]
fn a_disk_reports_its_identity() {
    for sector_bytes in [512, 4096] {
        let expected = DiskInfo {
            serial: "S3Z9 123".into(),
            model: "Simulated disk".into(),
            wwn: Some(0x5000_C500_1234_ABCD),
            bytes: SECTORS * u64::from(sector_bytes),
            sector_bytes,
            rotational: true,
            attachment: Attachment::Sata { port: 0 },
        };
        let drive = Drive::disk("   S3Z9 123\0\n", sector_bytes as usize);
        assert_eq!(info(drive), Some(expected));
    }
}

#[test]
fn a_world_wide_name_counts_only_if_the_disk_claims_one() {
    let drive = Drive::disk("a", 512).with_word(87, 0);
    assert_eq!(info(drive).unwrap().wwn, None);
}

#[test]
fn disks_that_we_cannot_address_are_skipped() {
    assert_eq!(info(Drive::disk("28 bits", 512).with_word(83, 0)), None);
    assert_eq!(info(Drive::disk("odd sectors", 520)), None);
}

#[test]
fn optical_drives_and_empty_ports_are_skipped() {
    let hba = Hba::new([Some(Drive::optical()), disk("a"), None, disk("b")]);
    assert_eq!(serials(&hba), ["a", "b"]);
    assert!(hba.drive(0).log.is_empty());
}

#[test]
fn a_disks_unit_is_its_port() {
    let disks = Hba::new([None, disk("a"), None, disk("b")]).probe();
    let units: Vec<_> = disks.iter().map(|disk| disk.info().attachment).collect();
    assert_eq!(units, [1, 3].map(|port| Attachment::Sata { port }));
}

#[test]
fn a_broken_disk_does_not_hide_the_next() {
    for fault in [Fault::Abort, Fault::Hang] {
        let hba = Hba::new([disk("broken"), disk("sound")]);
        hba.drive(0).fault = Some(fault);
        assert_eq!(serials(&hba), ["sound"]);
    }
}

#[test]
fn probing_only_identifies_and_leaves_the_port_as_it_was() {
    let hba = Hba::new([disk("a")]);
    hba.port(0).set(CLB, 0x7000);
    hba.port(0).set(FB, 0x7400);
    let state = || [CLB, CLBU, FB, FBU, IS, IE, CMD, CI].map(|r| hba.port(0).read(r));
    let before = state();

    let disks = hba.probe();

    assert!(disks[0].is_transparent());
    assert_eq!(state(), before);
    let opcodes: Vec<_> = hba.drive(0).log.iter().map(Fis::opcode).collect();
    assert_eq!(opcodes, [IDENTIFY]);
}

#[test]
fn an_error_that_the_firmware_left_behind_is_not_ours() {
    let hba = Hba::new([disk("a")]);
    hba.port(0).set(IS, IS_TFES);
    hba.port(0).set(TFD, TFD_ABORTED);
    assert_eq!(serials(&hba), ["a"]);
}
