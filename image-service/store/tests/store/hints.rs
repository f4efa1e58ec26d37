use lostwax_store::DiskHints;
use lostwax_wire::{Candidate, DiskIdentity, Transport};
use serde_json::{Value, json};

use crate::fixture::assert_mentions;

const GIB: u64 = 1 << 30;

/// A SATA, an NVMe and an IDE disk.
fn disks() -> [Candidate; 3] {
    let disk = |transport, [serial, model, path]: [&str; 3], wwn, bytes| Candidate {
        disk: DiskIdentity {
            serial: serial.into(),
            model: model.into(),
            path: format!("pci-0000:{path}"),
            wwn,
            bytes,
            ..DiskIdentity::default()
        },
        rotational: transport == Transport::Sata,
        transport,
    };
    let sata = ["WD-1", "WDC WD1002F9YZ-09H1JL1", "00:1f.2-ata-1"];
    let nvme = ["S4EW 22", "Samsung SSD 970 EVO Plus", "01:00.0-nvme-1"];
    let ide = ["", "QEMU HARDDISK", "00:01.1-ata-2.0"];
    [
        disk(
            Transport::Sata,
            sata,
            Some(0x5000_C500_0000_00AB),
            931 * GIB + GIB / 2,
        ),
        disk(
            Transport::Nvme,
            nvme,
            Some(0x0025_3852_0140_0001),
            500 * GIB,
        ),
        disk(Transport::Ide, ide, None, 8 * GIB),
    ]
}

/// The first letters of the transports of the disks that match, also once the hints were stored.
fn matching(hints: &Value) -> String {
    let hints: DiskHints = serde_json::from_value(hints.clone()).unwrap();
    let stored: DiskHints = serde_json::from_value(json!(hints)).unwrap();
    let named = disks().into_iter().zip("sni".chars());
    let found = named.filter(|(disk, _)| {
        assert_eq!(hints.matches(disk), stored.matches(disk));
        hints.matches(disk)
    });
    found.map(|(_, letter)| letter).collect()
}

#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    for (name, expression, expected) in cases {
        let hints = json!({*name: expression});
        assert_eq!(matching(&hints), *expected, "{hints}");
    }
}

#[test]
fn texts_take_ironics_operators_in_any_letter_case() {
    check(&[
        ("serial", " wd-1 ", "s"),
        ("serial", "WD", ""),
        ("serial", "S==WD-1", "s"),
        ("serial", "s!= wd-1", "n"),
        ("serial", "<or> S4EW 22 <OR> wd-1", "sn"),
        ("model", "<in> ssd 970", "n"),
        ("model", "s< samsung", "i"),
        ("model", "s<= qemu harddisk", "i"),
        ("model", "s> qemu harddisk", "sn"),
        ("model", "s>= qemu harddisk", "sni"),
    ]);
}

#[test]
fn attributes_match_as_linux_spells_them() {
    check(&[
        ("serial", "S4EW_22", "n"),
        ("model", "WDC WD1002F9YZ-0", "s"),
        ("model", "QEMU_HARDDISK", "i"),
        ("model", "s!= QEMU_HARDDISK", "sn"),
        ("model", "Samsung SSD 970", ""),
        ("wwn", "0X5000C500000000AB", "s"),
        ("wwn", "5000c500000000ab", "s"),
        ("wwn", "eui.0025385201400001", "n"),
        ("wwn", "eui.00000000000000000025385201400001", "n"),
        ("wwn", "s!= 0x5000c500000000ab", "n"),
        ("wwn_with_extension", "0x5000c500000000ab", "s"),
        ("vendor", "ATA", "si"),
        ("vendor", "s!= ATA", ""),
        ("tran", "<or> nvme <or> ata", "ni"),
        ("tran", "sata", "s"),
        ("by_path", "/dev/disk/by-path/pci-0000:00:1f.2-ata-1", "s"),
        ("by_path", "/dev/disk/by-path/pci-0000:00:1f.2-ata-1.0", "s"),
        ("by_path", "pci-0000:00:01.1-ata-2", "i"),
        ("by_path", "pci-0000:00:01.1-ata-2.1", ""),
        ("by_path", "<in> 01:00.0", "n"),
    ]);
}

#[test]
fn sizes_are_equal_when_rounded_down_and_ordered_exactly() {
    check(&[
        ("size", "931", "s"),
        ("size", "== 932", ""),
        ("size", "!= 931", "ni"),
        ("size", "<or> 8 <or> 931", "si"),
        ("size", ">=500", "sn"),
        ("size", "= 500", "sn"),
        ("size", "> 500", "s"),
        ("size", "> 931", "s"),
        ("size", "<= 931", "ni"),
        ("size", "< 500", "i"),
        ("size", "< 18446744073709551615", "sni"),
        ("size", "<range-in> [ 8 500 ]", "ni"),
        ("size", "<range-in> ( 8 500 ]", "n"),
        ("size", "<range-in> [ 0 500 )", "i"),
    ]);
}

#[test]
fn all_hints_must_match() {
    assert_eq!(matching(&json!({})), "sni");
    assert_eq!(matching(&json!({"rotational": false})), "ni");
    assert_eq!(matching(&json!({"rotational": false, "size": 8})), "i");
    assert_eq!(matching(&json!({"rotational": true, "size": 8})), "");
}

#[test]
fn a_hint_that_cannot_be_honoured_is_refused() {
    for (hints, words) in [
        (json!({"hctl": "1:0:0:0"}), "`by_path`"),
        (json!({"serial": ""}), "1 to 128"),
        (json!({"serial": "<or> a <or>"}), "1 to 128"),
        (json!({"serial": "a\u{1b}"}), "control characters"),
        (json!({"serial": "<or> a ".repeat(1000)}), "4096"),
        (json!({"serial": ">= 5"}), "s>="),
        (json!({"model": "<all-in> a b"}), "<in>"),
        (json!({"size": 0}), "positive"),
        (json!({"size": 1.5}), "positive"),
        (json!({"size": "8 GiB"}), "positive"),
        (json!({"size": "s== 8"}), "positive"),
        (json!({"size": "<range-in> [ 9 8 ]"}), "[ 400 500 ]"),
        (json!({"size": "<range-in> 8 9"}), "[ 400 500 ]"),
        (json!({"rotational": "perhaps"}), "boolean"),
    ] {
        assert_mentions(
            serde_json::from_value::<DiskHints>(hints).unwrap_err(),
            &[words],
        );
    }
}
