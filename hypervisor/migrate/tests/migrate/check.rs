//! Comparing two machines.

use lostwax_migrate::{Instance, check_disks};

use crate::sim::{self, MEMORY_END, MIB};

/// As a destination describes itself: it has set aside only what it needs.
fn destination() -> Instance {
    Instance {
        ram: vec![0..0xA_0000, MIB..4 * MIB, 4 * MIB + MIB / 2..MEMORY_END],
        lodging: 4 * MIB..4 * MIB + MIB / 2,
        trampoline: 0,
        ..sim::instance()
    }
}

#[test]
fn another_firmware_or_release_is_no_reason() {
    let mut here = destination();
    here.firmware.build = vec![2];
    here.parts = vec![("CPU 0".into(), 2), ("a later release's".into(), 1)];
    here.machine.cpu_features.push(("another leaf".into(), 1));
    here.ram.push(8 * MIB..9 * MIB);
    assert_eq!(sim::instance().check(&here), Ok(()));
}

#[test]
fn each_difference_is_refused_by_name() {
    type Change = fn(&mut Instance);
    let cases: [(Change, &str); 11] = [
        (
            |it| it.machine.cpu_model = "Opteron".into(),
            "the CPU is different: the instance has AMD EPYC Processor, and the destination has Opteron",
        ),
        (
            |it| it.machine.cpu_features[0].1 = 0xD,
            "CPUID 0x1.0 ECX 0xf00d",
        ),
        (|it| it.machine.apic_ids.push(2), "the CPU count"),
        (|it| it.machine.acpi[0].1 = 0, "the ACPI layout"),
        (
            |it| {
                it.machine.devices[0].hidden = Some(vec![0]);
                it.machine.devices[1].device = 0x10D3;
            },
            "8086:100e at 00:04.0",
        ),
        (
            |it| it.machine.devices[1].address = 0x28,
            "nothing in sight at 00:04.0",
        ),
        (
            |it| it.machine.devices[0].hidden = Some(vec![0]),
            "the management NIC",
        ),
        (
            |it| it.ram.push(8 * MIB..520 * MIB),
            "has 5 MiB, and the destination has 517 MiB",
        ),
        (|it| it.ram[1].end -= 4096, "its firmware's own memory"),
        (|it| it.lodging.end += MIB, "reboot the instance"),
        (|it| it.parts[0].1 = 0, "version 1 of the state of CPU 0"),
    ];
    for (change, words) in cases {
        let mut here = destination();
        change(&mut here);
        let refusal = sim::instance().check(&here).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn an_instance_cannot_claim_the_hypervisors_memory() {
    let claims: [fn(&mut Instance); 3] = [
        |it| it.ram[1].end += 4096,
        |it| it.ram[0].end += 4096,
        |it| it.trampoline = 4 * MIB,
    ];
    for claim in claims {
        let mut instance = sim::instance();
        claim(&mut instance);
        assert_eq!(
            instance.check(&destination()).unwrap_err().what,
            "memory map"
        );
    }
}

#[test]
fn the_destination_has_one_like_disk_of_any_serial_number() {
    let theirs = sim::offer().disk;
    let mut ours = theirs.clone();
    ours.serial = "another".into();
    assert_eq!(check_disks(&theirs, &[ours.clone()]), Ok(()));
    assert!(check_disks(&theirs, &[ours.clone(), ours.clone()]).is_err());
    ours.bytes += 512;
    assert!(check_disks(&theirs, &[ours]).is_err());
}

#[test]
fn a_part_that_is_offered_twice_is_refused() {
    let mut instance = sim::instance();
    instance.parts.extend_from_within(..);
    let refusal = instance.check(&destination()).unwrap_err();
    assert!(refusal.to_string().contains("several of CPU 0"));
}
