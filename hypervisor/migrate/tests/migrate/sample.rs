//! An offer as the checkpoints of release 0.1.0 keep it, which every later one must read.

use lostwax_migrate::{Device, Firmware, Instance, Machine, Mapping, Offer, Variable};
use lostwax_wire::DiskIdentity;

/// It never changes.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/migrate/offer-0.1.0");

#[test]
fn an_offer_of_the_first_format_says_what_it_said() {
    let disk = DiskIdentity {
        serial: "S1".into(),
        model: "Disk".into(),
        wwn: Some(0x5000_C500_0000_0001),
        namespace: Some(2),
        bytes: 1 << 40,
        sector_bytes: 4096,
        path: "pci-0000:01:00.0-nvme-2".into(),
        anonymous: true,
    };
    let machine = Machine {
        cpu_model: "EPYC".into(),
        cpu_features: vec![("1 ECX".into(), 0x7ED8_320B)],
        apic_ids: vec![0, 4],
        acpi: vec![("HPET".into(), 0xFED0_0000)],
        devices: vec![Device {
            address: 0x18,
            vendor: 0x8086,
            device: 0x10D3,
            hidden: Some(vec![0xC100_0000]),
        }],
    };
    let firmware = Firmware {
        build: b"build".into(),
        gate: 0x7E00_0000,
        mappings: vec![Mapping {
            kind: 5,
            physical: 0x7F00_0000,
            linear: 0xFFFF_FFFE_0000_0000,
            pages: 3,
            attributes: 1 << 63 | 8,
        }],
    };
    let instance = Some(Instance {
        machine,
        ram: vec![0x1000..0x9_F000, 1 << 20..1 << 30],
        lodging: 1 << 30..0x4100_0000,
        trampoline: 0x9_F000,
        firmware,
        variables: vec![Variable {
            vendor: [9; 16],
            name: "Note\0".encode_utf16().collect(),
            attributes: 7,
            data: b"data".into(),
        }],
        parts: vec![("CPU 0".into(), 1)],
    });
    let sample = std::fs::read(SAMPLE).unwrap();
    assert_eq!(Offer::parse(1, &sample), Ok(Offer { disk, instance }));
}
