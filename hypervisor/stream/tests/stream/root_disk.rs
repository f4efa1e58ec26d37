use lostwax_hal::{Attachment, DiskInfo};
use lostwax_stream::StartError;
use lostwax_wire::{Candidate, Transport};

use crate::sim::{Machine, SMALL};

const GIB: u64 = 1 << 30;

fn sata(port: u8, serial: &str, bytes: u64) -> DiskInfo {
    DiskInfo {
        serial: serial.into(),
        model: "Flash".into(),
        wwn: None,
        bytes,
        sector_bytes: 512,
        rotational: false,
        attachment: Attachment::Sata { port },
    }
}

fn at(attachment: Attachment, disk: DiskInfo) -> DiskInfo {
    DiskInfo { attachment, ..disk }
}

fn namespace(namespace: u32) -> DiskInfo {
    at(Attachment::Nvme { namespace }, sata(0, "NVME", 900 * GIB))
}

fn disks() -> [DiskInfo; 6] {
    let (channel, device) = (1, 1);
    let mut disks = [
        sata(0, "TINY", 1 << 20),
        sata(1, "HUGE", 900 * GIB),
        sata(2, "NATIVE", 4 * GIB),
        sata(3, "SNUG", 8 * GIB),
        at(
            Attachment::Ide { channel, device },
            sata(0, "OLD", 500 * GIB),
        ),
        namespace(2),
    ];
    (disks[1].wwn, disks[1].rotational) = (Some(0x5000_C500_0000_00AB), true);
    disks[2].sector_bytes = 4096;
    disks
}

fn choice(hints: fn(&Candidate) -> bool) -> Result<String, StartError> {
    let mut machine = Machine::new(&SMALL);
    machine.server().hints = hints;
    let binding = machine.bind(&disks())?;
    let serial = machine.server().bound.take().unwrap().serial;
    assert_eq!(disks()[binding.disk].serial, serial);
    Ok(serial)
}

/// Binds the first of `before`, and says which of `after` a later boot takes.
fn found_again(before: &[DiskInfo], after: &[DiskInfo]) -> Option<usize> {
    let mut machine = Machine::new(&SMALL);
    assert_eq!(machine.bind(before).unwrap().disk, 0);
    let bound = machine.server().bound.clone();
    let found = machine.bind(after).map(|binding| binding.disk);
    assert_eq!(machine.server().bound, bound);
    assert!(matches!(found, Ok(_) | Err(StartError::DiskGone { .. })));
    found.ok()
}

#[test]
fn of_the_disks_that_match_the_smallest_that_suits_is_chosen() {
    assert_eq!(choice(|_| true).unwrap(), "SNUG");
    assert_eq!(choice(|it| it.disk.bytes > 8 * GIB).unwrap(), "OLD");
    assert_eq!(choice(|it| it.rotational).unwrap(), "HUGE");
    assert_eq!(
        choice(|it| it.transport == Transport::Nvme).unwrap(),
        "NVME"
    );
}

#[test]
fn hints_that_match_no_disk_get_a_list_of_the_disks() {
    let error = choice(|_| false).unwrap_err().to_string();
    for words in [
        "no disk matches",
        "(serial HUGE, wwn 0x5000c500000000ab, 900 GiB) at pci-0000:03:1f.2-ata-2, rotational;",
        "Flash (serial OLD, 500 GiB) at pci-0000:03:1f.2-ata-2.1;",
        "Flash (serial NVME, 900 GiB) at pci-0000:03:1f.2-nvme-2",
    ] {
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_hinted_disk_that_is_too_small_is_refused_and_no_other_is_taken() {
    let error = choice(|it| it.disk.serial == "TINY").unwrap_err();
    assert_eq!(error.to_string(), "TINY is too small");
}

#[test]
fn a_later_boot_takes_the_bound_disk_at_any_port_or_names_it() {
    let (ours, other) = (|port| sata(port, "A", GIB), |port| sata(port, "B", GIB));
    assert_eq!(found_again(&[ours(0)], &[other(0), ours(1)]), Some(1));

    let mut machine = Machine::new(&SMALL);
    machine.bind(&[ours(0)]).unwrap();
    let error = machine.bind(&[other(0)]).err().unwrap().to_string();
    assert!(error.contains("(serial A, 1 GiB) at pci-0000:03:1f.2-ata-1, is gone"));
    assert!(error.contains("serial B"));
}

#[test]
fn a_namespace_is_not_mistaken_for_its_neighbour() {
    let both = [namespace(2), namespace(1)];
    assert_eq!(found_again(&both, &[namespace(1), namespace(2)]), Some(1));
    assert_eq!(found_again(&both, &[namespace(1)]), None);
}

#[test]
fn a_disk_that_could_be_mistaken_is_known_by_its_port() {
    for serial in ["SAME", ""] {
        let disk = |port| sata(port, serial, GIB);
        let twins = [disk(1), disk(0)];
        assert_eq!(found_again(&twins, &[disk(0), disk(1)]), Some(1));
        assert_eq!(found_again(&twins, &[disk(0)]), None);
        assert_eq!(found_again(&[disk(1)], &[disk(0), disk(1)]), Some(1));
        assert_eq!(found_again(&[disk(1)], &[disk(0), disk(2)]), None);
    }
    assert_eq!(found_again(&[sata(1, "", GIB)], &[sata(0, "", GIB)]), None);
}
