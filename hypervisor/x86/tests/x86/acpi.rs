use lostwax_hal::Chipset;
use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::acpi::{Ecam, Iommu, Tables};
use lostwax_x86::ipi::ApicId;

use crate::machine::Memory;

const RSDP: GuestPhys = GuestPhys(0x1000);
const FIRST_TABLE: u64 = 0x3000;

fn firmware(tables: &[(&[u8; 4], Vec<u8>)]) -> Memory {
    let memory = Memory::new();
    let put = |address, signature: &[u8; 4], body: &[u8]| {
        memory.put(address, signature);
        memory.put(address + 4, &(36 + body.len() as u32).to_le_bytes());
        memory.put(address + 36, body);
    };
    let mut xsdt = Vec::new();
    for (address, (signature, body)) in (FIRST_TABLE..).step_by(0x1000).zip(tables) {
        put(address, signature, body);
        xsdt.extend(address.to_le_bytes());
    }
    put(0x2000, b"XSDT", &xsdt);
    memory.put(RSDP.0 + 24, &0x2000_u64.to_le_bytes());
    memory
}

#[test]
fn cpus_come_from_both_kinds_of_entry_once_each() {
    let madt: [&[u8]; 9] = [
        &[0; 8],
        &[0, 8, 0, 2, 1, 0, 0, 0],
        &[1, 12, 0, 0, 0, 0, 0xC0, 0xFE, 0, 0, 0, 0],
        &[0, 8, 1, 0xFF, 0, 0, 0, 0],
        &[9, 16, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
        &[9, 16, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
        &[0, 8, 2, 0, 2, 0, 0, 0],
        &[0, 8, 4, 5, 0, 0, 0, 0],
        // An entry of no length must end the walk.
        &[0, 0, 3, 7, 1, 0, 0, 0],
    ];
    let memory = firmware(&[(b"APIC", madt.concat())]);
    let tables = Tables::new(&memory, RSDP).unwrap();
    assert_eq!(tables.cpus(), Ok(vec![ApicId(0), ApicId(2), ApicId(256)]));
    assert_eq!(tables.ecam(), Ok(vec![]));
}

#[test]
fn configuration_windows_come_from_the_mcfg() {
    let mcfg: [&[u8]; 3] = [
        &[0; 8],
        &0xB000_0000_u64.to_le_bytes(),
        &[1, 0, 16, 31, 0, 0, 0, 0],
    ];
    let memory = firmware(&[(b"MCFG", mcfg.concat())]);
    let expected = Ecam {
        base: 0xB000_0000,
        segment: 1,
        buses: 16..=31,
    };
    assert_eq!(
        Tables::new(&memory, RSDP).unwrap().ecam(),
        Ok(vec![expected])
    );
}

#[test]
fn an_iommu_table_is_renamed_with_its_checksum_intact() {
    let memory = firmware(&[(b"IVRS", vec![1, 2, 3]), (b"APIC", vec![])]);
    let sum = || {
        memory
            .snapshot()
            .iter()
            .map(|&byte| u64::from(byte))
            .sum::<u64>()
    };
    let before = sum();
    assert_eq!(
        Tables::new(&memory, RSDP).unwrap().withhold_iommu(),
        Ok(true)
    );
    assert_eq!(memory.load(GuestPhys(FIRST_TABLE)), Ok(*b"VIRS"));
    assert_eq!(sum(), before);
    assert_eq!(
        Tables::new(&memory, RSDP).unwrap().withhold_iommu(),
        Ok(false)
    );
}

#[test]
fn iommus_are_found_once_each_in_both_vendors_tables() {
    let base = 0xFED8_0000_u64.to_le_bytes();
    let ivrs: [&[u8]; 7] = [
        &[0; 12],
        &[0x10, 0, 24, 0, 0x18, 0, 0x40, 0],
        &base,
        &[0; 8],
        &[0x11, 0, 16, 0, 0x18, 0, 0x40, 0],
        &base,
        // A block of another kind, and of no length.
        &[0x20, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],
    ];
    let dmar: [&[u8]; 5] = [
        &[0; 12],
        &[1, 0, 16, 0, 0, 0, 0, 0],
        &[9; 8],
        &[0, 0, 16, 0, 1, 0, 0, 0],
        &base,
    ];
    let memory = firmware(&[(b"IVRS", ivrs.concat()), (b"DMAR", dmar.concat())]);
    let (registers, function) = (0xFED8_0000, 0x18);
    assert_eq!(
        Tables::new(&memory, RSDP).unwrap().iommus(),
        Ok(vec![
            Iommu::Amd {
                registers,
                function
            },
            Iommu::Intel { registers }
        ])
    );
}

#[test]
fn the_firmwares_dma_comes_from_both_vendors_tables() {
    let block = |head: [u8; 8], quads: &[u64]| {
        let quads = quads.iter().flat_map(|it| it.to_le_bytes());
        [0; 12].into_iter().chain(head).chain(quads).collect()
    };
    let ivrs = block([0x21, 0, 32, 0, 0, 0, 0, 0], &[0, 0x5000, 0x2000]);
    let dmar = block([1, 0, 24, 0, 0, 0, 0, 0], &[0x8000, 0x8FFF]);
    let memory = firmware(&[(b"IVRS", ivrs), (b"DMAR", dmar)]);
    assert_eq!(
        Tables::new(&memory, RSDP).unwrap().dma_reservations(),
        Ok(vec![0x5000..0x7000, 0x8000..0x9000])
    );
}

#[test]
fn the_chipset_comes_from_three_tables_and_an_extended_address_wins() {
    let madt: [&[u8]; 3] = [
        &[0; 8],
        &[0, 8, 0, 2, 1, 0, 0, 0],
        &[1, 12, 0, 0, 0, 0, 0xC0, 0xFE, 0, 0, 0, 0],
    ];
    let mut fadt = vec![0; 244];
    let fields: [(usize, &[u8]); 9] = [
        (48, &[0xB2, 0, 0, 0, 0xF1]),
        (56, &[0x00, 0x06]),
        (64, &[0x04, 0x06]),
        (76, &[0x08, 0x06]),
        (80, &[0xE0, 0xAF]),
        (88, &[4, 2, 0, 4, 16]),
        (112, &[0, 1]),
        // One in memory is passed over.
        (172, &[0, 16, 0, 0, 0x04, 0x07]),
        (208, &[1, 32, 0, 0, 0x08, 0xB0]),
    ];
    for (at, bytes) in fields {
        fadt[at..][..bytes.len()].copy_from_slice(bytes);
    }
    let hpet = [&[0; 8][..], &0xFED0_0000_u64.to_le_bytes()].concat();
    let chipset = |fadt: &[u8]| {
        let (madt, hpet) = ((b"APIC", madt.concat()), (b"HPET", hpet.clone()));
        let memory = firmware(&[madt, hpet, (b"FACP", fadt[36..].to_vec())]);
        Tables::new(&memory, RSDP).unwrap().chipset().unwrap()
    };
    let expected = Chipset {
        io_apics: vec![0xFEC0_0000],
        hpet: Some(0xFED0_0000),
        pm1_event: 0x600..0x604,
        pm1_control: Some(0x604),
        pm_timer: Some(0xB008),
        pm_timer_bits: 32,
        gpe: 0xAFE0..0xAFF0,
        smi_command: Some(0xB2),
        acpi_enable: 0xF1,
    };
    assert_eq!(chipset(&fadt), expected);
    // ACPI 1.0's table ends before the extended addresses.
    assert_eq!(chipset(&fadt[..116]).pm_timer, Some(0x608));
}

#[test]
fn a_machine_without_the_tables_has_no_chipset() {
    let expected = Chipset {
        pm_timer_bits: 24,
        ..Chipset::default()
    };
    let memory = firmware(&[]);
    assert_eq!(Tables::new(&memory, RSDP).unwrap().chipset(), Ok(expected));
}
