//! Images of disks that were deployed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use lostwax_store::{Deployment, DiskHints, ExtentKind, NewDeployment, PolicyChange, View};
use lostwax_wire::{CHUNK_BYTES, DiskIdentity};
use tempfile::NamedTempFile;

use crate::booting::{ESP, LINUX, esp, mbr_disk};
use crate::disks::{MIB, bootable, fat, noise, run};
use crate::fixture::{Fixture, assert_mentions, binding, name};
use crate::views::{extent, read, verify, write_out};

fn drive() -> Vec<u8> {
    fat(&["-n", "config-2"], MIB, &[("secret", 100_000)])
}

/// Saves as "snapshot" a disk whose data lies within 40 MiB of either end, and deploys that.
fn redeploy(
    fixture: &Fixture,
    file: &File,
    disk: &DiskIdentity,
    drive: Option<&[u8]>,
) -> Deployment {
    let (mut scratch, mut chunk) = (fixture.store.scratch().unwrap(), vec![0; CHUNK_BYTES]);
    let tail = disk.bytes.saturating_sub(40 * MIB) / MIB * MIB;
    for offset in [0..40 * MIB, tail..disk.bytes]
        .into_iter()
        .flat_map(|it| it.step_by(CHUNK_BYTES))
    {
        let length = file.read_at(&mut chunk, offset).unwrap();
        scratch.write(offset, &chunk[..length]).unwrap();
    }
    let store = &fixture.store;
    store
        .save_snapshot(&name("snapshot"), None, scratch, disk)
        .unwrap();
    let new = NewDeployment {
        image: name("snapshot"),
        node: "next".into(),
        config_drive: drive.map(Into::into),
        hints: DiskHints::default(),
        policy: PolicyChange::default(),
    };
    store.create_deployment(new).unwrap()
}

/// Where a root that has grown ends.
fn room(view: &View) -> u64 {
    view.extents()[1].start
}

#[test]
fn a_gpt_disk_whose_root_has_grown_fits_a_disk_of_its_size_again() {
    for (bytes, drive) in [
        (64 * MIB, Some(drive())),
        (64 * MIB + 512, None),
        (1_000_204_886_016, Some(drive())),
    ] {
        let (fixture, drive, bound) = (Fixture::new(), drive.as_deref(), binding(bytes));
        let first = fixture.deploy(&bootable(), drive).unwrap();
        let first = fixture.store.bind(&first, &bound).unwrap();
        let (disk, end, last) = (write_out(&first), room(&first), noise("last", 4096));
        let grown = format!("1:2M:{}", end / 512 - 1);
        run("sgdisk", &["-d", "1", "-n", &grown], disk.path());
        disk.as_file().write_all_at(&last, end - 4096).unwrap();

        let second = redeploy(&fixture, disk.as_file(), &bound.disk, drive);
        let second = fixture.store.bind(&second, &bound).unwrap();
        assert_eq!(verify(&write_out(&second)), verify(&disk));
        assert_eq!(read(&second, end - 4096, 4096), last);
        assert!(read(&second, end, MIB) == read(&first, end, MIB));
    }
}

#[test]
fn the_image_is_a_sound_disk_without_the_config_drive_wherever_that_lay() {
    let (fixture, bound) = (Fixture::new(), binding(32 * MIB));
    let first = fixture.deploy(&bootable(), Some(&drive())).unwrap();
    let first = fixture.store.bind(&first, &bound).unwrap();
    let (disk, config) = (write_out(&first), extent(&first, ExtentKind::ConfigDrive));
    run("sgdisk", &["-d", "3", "-n", "4:30M:+1M"], disk.path());
    redeploy(&fixture, disk.as_file(), &bound.disk, None);

    let (image, file) = (
        fixture.content("snapshot").unwrap(),
        NamedTempFile::new().unwrap(),
    );
    file.as_file().write_all_at(&image, 0).unwrap();
    let numbers: Vec<_> = verify(&file).into_iter().map(|row| row.0).collect();
    assert_eq!(numbers, [1, 4, 15]);
    assert!(image[config.start as usize..config.end() as usize] == [0; MIB as usize]);
}

#[test]
fn a_tenants_own_partition_stays_though_it_is_named_as_a_config_drive() {
    for (drive, change) in [
        (Some(drive()), &["-n", "4:20M:+1M"][..]),
        (Some(drive()), &["-d", "3", "-n", "4:20M:+1M"]),
        (None, &["-n", "4:20M:+1M"]),
        // It ends at the map, but no view starts one there.
        (None, &["-a", "1", "-n", "4:40959:61439"]),
    ] {
        let (fixture, bound, own) = (Fixture::new(), binding(32 * MIB), noise("own", 4096));
        let first = fixture.deploy(&bootable(), drive.as_deref()).unwrap();
        let disk = write_out(&fixture.store.bind(&first, &bound).unwrap());
        let named = [change, &["-c", "4:config-2"]].concat();
        run("sgdisk", &named, disk.path());
        disk.as_file().write_all_at(&own, 20 * MIB).unwrap();
        redeploy(&fixture, disk.as_file(), &bound.disk, None);

        let image = fixture.content("snapshot").unwrap();
        let file = NamedTempFile::new().unwrap();
        file.as_file().write_all_at(&image, 0).unwrap();
        let numbers: Vec<_> = verify(&file).into_iter().map(|row| row.0).collect();
        assert_eq!(numbers, [1, 4, 15], "{change:?}");
        assert!(image[20 * MIB as usize..].starts_with(&own));
    }
}

#[test]
fn an_mbr_disk_becomes_its_image_again_and_keeps_its_sector_size() {
    for (sector, types) in [(512, &[ESP, LINUX][..]), (4096, &[ESP, LINUX, LINUX])] {
        let (fixture, mut bound) = (Fixture::new(), binding(64 * MIB));
        bound.disk.sector_bytes = sector;
        let image = mbr_disk(sector as _, &esp(), types);
        let first = fixture.deploy(&image, Some(&drive())).unwrap();
        let disk = write_out(&fixture.store.bind(&first, &bound).unwrap());
        let second = redeploy(&fixture, disk.as_file(), &bound.disk, Some(&drive()));
        assert_eq!(second.sector_bytes, sector);
        assert!(image.starts_with(&fixture.content("snapshot").unwrap()));
    }
}

#[test]
fn a_disk_with_no_table_makes_no_image() {
    let Fixture {
        store,
        folder: _folder,
    } = Fixture::new();
    let (blank, disk) = (store.scratch().unwrap(), binding(64 * MIB).disk);
    let refused = store.save_snapshot(&name("blank"), None, blank, &disk);
    assert_mentions(refused.unwrap_err(), &["partition table"]);
    assert!(store.images().unwrap().is_empty());
}
