//! Which images can boot by UEFI, and the views of those with an MBR.

use lostwax_store::{BootError, Error, ExtentKind};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::disks::{LOADER, MIB, bootable, converted, fat, noise, run};
use crate::fixture::{Fixture, binding, name};
use crate::views::{extent, read, write_out};

pub const ESP: u8 = 0xEF;
pub const LINUX: u8 = 0x83;

/// A disk with an MBR, the volume from its second MiB, and a partition of a MiB for each further
/// type.
pub fn mbr_disk(sector: u64, volume: &[u8], types: &[u8]) -> Vec<u8> {
    let mut disk = noise("boot code and disk id", 444);
    disk.resize(MIB as usize, 0);
    disk[510..512].copy_from_slice(&[0x55, 0xAA]);
    for (n, &os_type) in types.iter().enumerate() {
        let content = if n == 0 {
            volume
        } else {
            &noise("data", MIB as usize)
        };
        let [first, count] = [disk.len(), content.len()].map(|it| it as u32 / sector as u32);
        let record = [0, os_type.into(), first, count].map(u32::to_le_bytes);
        disk[446 + 16 * n..][..16].copy_from_slice(record.as_flattened());
        disk.extend(content);
    }
    disk
}

pub fn esp() -> Vec<u8> {
    fat(&[], MIB, &[(LOADER, 1000)])
}

fn verdict(disk: &[u8]) -> Result<u32, BootError> {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(disk, None);
    let image = fixture.store.image(&name("image")).unwrap().unwrap();
    let sector_bytes = fixture.store.sector_bytes(&image).unwrap();
    match deployment {
        Ok(deployment) => {
            assert_eq!(sector_bytes, Some(deployment.sector_bytes));
            Ok(deployment.sector_bytes)
        }
        Err(Error::Unbootable { cause, .. }) => Err(cause),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn the_loader_is_found_in_every_kind_of_fat() {
    // Enough before it that both the root and its own folder take several clusters.
    let names = (0..40).flat_map(|n| [format!("A long name {n}"), format!("efi/Boot/A {n}.conf")]);
    let names: Vec<_> = names.collect();
    let mut files: Vec<_> = names.iter().map(|it| (it.as_str(), 1)).collect();
    files.push(("efi/Boot/bootx64.Efi", 1000));
    for (bits, mib) in [("12", 1), ("16", 4), ("32", 34)] {
        let volume = fat(&["-F", bits, "-s", "1"], mib * MIB, &files);
        assert_eq!(verdict(&mbr_disk(512, &volume, &[ESP])), Ok(512), "{bits}");
    }
    let volume = fat(&["-S", "4096"], MIB, &[(LOADER, 1000)]);
    assert_eq!(verdict(&mbr_disk(4096, &volume, &[ESP, LINUX])), Ok(4096));
    // Firmware does not look at the type.
    assert_eq!(verdict(&mbr_disk(512, &esp(), &[0x0C])), Ok(512));
}

#[test]
fn an_esp_that_cannot_boot_says_why() {
    let holding = |file| fat(&[], MIB, &[file]);
    let mut deleted = esp();
    let entry = deleted.windows(11).position(|it| it == b"BOOTX64 EFI");
    deleted[entry.unwrap()] = 0xE5;
    for (volume, cause) in [
        (vec![0; MIB as usize], BootError::EspNotFat),
        (fat(&[], MIB, &[]), BootError::NoLoader),
        (holding(("EFI/debian/grubx64.efi", 9)), BootError::NoLoader),
        (holding((LOADER, 0)), BootError::NoLoader),
        (deleted, BootError::NoLoader),
        (
            holding(("EFI/BOOT/BOOTAA64.EFI", 9)),
            BootError::Architecture("64-bit Arm"),
        ),
        (
            holding(("EFI/BOOT/BOOTRISCV64.EFI", 9)),
            BootError::Architecture("RISC-V"),
        ),
    ] {
        assert_eq!(verdict(&mbr_disk(512, &volume, &[ESP, LINUX])), Err(cause));
        let mut gpt = bootable();
        gpt[MIB as usize..][..volume.len()].copy_from_slice(&volume);
        assert_eq!(verdict(&gpt), Err(cause));
    }
    assert_eq!(verdict(&esp()), Err(BootError::NoTable));
    let full = mbr_disk(512, &esp(), &[ESP, LINUX, LINUX, LINUX]);
    assert_eq!(verdict(&full), Err(BootError::MbrFull));
}

#[test]
fn a_whole_file_whose_partitions_end_after_its_disk_is_imported_and_not_deployed() {
    let short = |disk: &[u8]| converted(&disk[..disk.len() - 512], &["-O", "qcow2"]);
    let mbr = short(&mbr_disk(512, &esp(), &[ESP, LINUX]));
    assert_eq!(verdict(&mbr), Err(BootError::MbrPastEnd));
    let damage = BootError::Damaged("it does not fit the image");
    assert_eq!(verdict(&short(&bootable())), Err(damage));
}

#[test]
fn an_mbr_gains_partitions_at_the_end_of_what_it_can_reach() {
    let drive = noise("drive", 100_000);
    for (types, disk_bytes, end_mib, map_mib) in [
        (&[ESP, LINUX][..], 64 * MIB, 63, 1),
        (&[ESP, LINUX], 3 << 40, (2 << 20) - 1, 25),
        (&[ESP, LINUX, LINUX], 64 * MIB + 512, 63, 1),
    ] {
        let (fixture, image) = (Fixture::new(), mbr_disk(512, &esp(), types));
        let deployment = fixture.deploy(&image, Some(&drive)).unwrap();
        let view = fixture
            .store
            .bind(&deployment, &binding(disk_bytes))
            .unwrap();
        let disk = write_out(&view);
        // It may go on to warn that the disk is larger than an MBR can describe.
        let listing = run("sfdisk", &["-J"], disk.path());
        let table: Value = serde_json::Deserializer::from_str(&listing)
            .into_iter()
            .next()
            .unwrap()
            .unwrap();
        let partitions = table["partitiontable"]["partitions"].as_array().unwrap();
        let added = partitions[types.len()..].iter();
        let added: Vec<_> = added
            .map(|it| json!([it["start"], it["size"], it["type"]]))
            .collect();
        let expected = [
            json!([(end_mib - map_mib - 1) * 2048_u64, 2048, "83"]),
            json!([(end_mib - map_mib) * 2048, map_mib * 2048, "da"]),
        ];
        assert_eq!(added, expected[..4 - types.len()]);
        assert_eq!(extent(&view, ExtentKind::Map).end(), end_mib * MIB);
        assert!(read(&view, (end_mib - map_mib - 1) * MIB, drive.len() as u64) == drive);

        let (own, kept) = (read(&view, 0, image.len() as u64), 446 + 16 * types.len());
        assert!(own[..kept] == image[..kept] && own[510..] == image[510..]);
        let stale_gpt = extent(&view, ExtentKind::Table);
        assert!(stale_gpt.length >= 33 * 512 && stale_gpt.end() == disk_bytes);
        assert!(
            read(&view, stale_gpt.start, stale_gpt.length)
                .iter()
                .all(|&it| it == 0)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_damaged_fat_gets_a_verdict(
        damage in prop::collection::vec((prop_oneof![11..48usize, 512..530usize], any::<u8>()), 1..8),
    ) {
        static SOUND: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(esp);
        let mut volume = SOUND.clone();
        damage.into_iter().for_each(|(at, byte)| volume[at] = byte);
        let verdict = verdict(&mbr_disk(512, &volume, &[ESP]));
        prop_assert!(matches!(verdict, Ok(512) | Err(BootError::EspNotFat | BootError::NoLoader)));
    }
}
