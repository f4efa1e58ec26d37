use std::fs;

use lostwax_store::{
    BootError, Error, Lifecycle, MAX_CONFIG_DRIVE_BYTES, OutOfOrder, PolicyChange,
};
use lostwax_wire::{Milestone, Moderation, State};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::disks::{MIB, bootable, noise, partitioned, with_loader};
use crate::fixture::{Fixture, assert_mentions, binding, name};

fn why_not(disk: &[u8]) -> BootError {
    let fixture = Fixture::new();
    let refusal = fixture.deploy(disk, Some(b"\0drive")).unwrap_err();
    assert!(fixture.files("deployments").is_empty() && fixture.files("config-drives").is_empty());
    match refusal {
        Error::Unbootable { cause, .. } => cause,
        other => panic!("{other}"),
    }
}

#[test]
fn an_image_that_cannot_boot_is_imported_but_not_deployed() {
    let esp = "-n 1:1M:+1M -t 1:ef00";
    for (arguments, cause) in [
        ("-n 1:2M:+1M".to_owned(), BootError::NoEsp),
        ("-n 1:2M:+1M --gpttombr 1".to_owned(), BootError::MbrOnly),
        (
            format!("{esp} -n 2:2M:+1M -c 2:config-2"),
            BootError::HasConfigDrive,
        ),
        (
            format!("-S 4 {esp} -n 2:2M:+1M -n 3:3M:+1M"),
            BootError::TableFull(2),
        ),
    ] {
        let arguments: Vec<_> = arguments.split(' ').collect();
        assert_eq!(why_not(&with_loader(partitioned(&arguments))), cause);
    }
    assert_eq!(why_not(&noise("fs", MIB as usize)), BootError::NoTable);
    for offset in [512, 560, 1030] {
        let mut disk = bootable();
        disk[offset] ^= 1;
        assert!(matches!(why_not(&disk), BootError::Damaged(_)));
    }
}

#[test]
fn a_table_with_good_crcs_and_impossible_numbers_is_refused() {
    let (first_usable, last_usable, entries_lba, entry_count) = (40, 48, 72, 80);
    for (field, value) in [
        (first_usable, 3),
        (last_usable, 5000),
        (last_usable, u64::MAX),
        (entries_lba, u64::MAX),
        (entry_count, 128 << 32 | u64::from(u32::MAX)),
    ] {
        let mut disk = bootable();
        let header = &mut disk[512..][..92];
        header[field..][..8].copy_from_slice(&value.to_le_bytes());
        header[16..20].fill(0);
        let crc = crc32fast::hash(header);
        header[16..20].copy_from_slice(&crc.to_le_bytes());
        let cause = why_not(&disk);
        assert!(
            matches!(cause, BootError::Damaged(how) if !how.contains("CRC")),
            "{cause}"
        );
    }
}

#[test]
fn a_config_drive_must_be_raw_and_within_the_limit() {
    let fixture = Fixture::new();
    let refusal = |drive: &[u8]| fixture.deploy(&bootable(), Some(drive)).unwrap_err();
    assert_mentions(refusal(b"\x1F\x8B\x08\0\0"), &["config drive", "gzip"]);
    assert_mentions(refusal(b""), &["config drive", "empty"]);
    let large = vec![0; MAX_CONFIG_DRIVE_BYTES as usize + 1];
    assert_mentions(refusal(&large), &["67108865", "67108864"]);
}

#[test]
fn an_image_is_in_use_until_its_deployments_are_revoked() {
    let fixture = Fixture::new();
    let (store, image) = (&fixture.store, &name("image"));
    let id = fixture.deploy(&bootable(), None).unwrap().id;
    assert_mentions(store.remove_image(image).unwrap_err(), &[&id.to_string()]);
    let revoked = store.update_deployment(id, |record| {
        record.lifecycle.revoke();
        Ok::<_, Error>(())
    });
    assert_eq!(revoked.unwrap().lifecycle.state(), State::Revoked);
    store.remove_image(image).unwrap();
    assert!(matches!(store.remove_image(image), Err(Error::NoImage(_))));
}

type Step = fn(&mut Lifecycle) -> Result<(), OutOfOrder>;

const STEPS: [Step; 8] = [
    |it| it.bind(&binding(1 << 30)),
    |it| it.reach(Milestone::Streaming),
    |it| it.reach(Milestone::Complete),
    |it| it.fail("cause"),
    |it| {
        it.adjust(&PolicyChange {
            background_copy: Some(false),
            ..PolicyChange::default()
        })
    },
    Lifecycle::release,
    Lifecycle::farewell,
    |it| {
        it.revoke();
        Ok(())
    },
];

#[test]
fn no_order_of_steps_goes_back_or_skips_a_state() {
    let new = Fixture::new().deploy(&bootable(), None).unwrap().lifecycle;
    let pick = prop_oneof![30 => 0..STEPS.len() - 1, 1 => Just(STEPS.len() - 1)];
    proptest!(|(picks in prop::collection::vec(pick, 0..60))| {
        let mut now = new.clone();
        for pick in picks {
            let before = now.clone();
            if STEPS[pick](&mut now).is_err() {
                prop_assert_eq!(&now, &before);
            }
            let mut repeated = now.clone();
            let _ = STEPS[pick](&mut repeated);
            prop_assert_eq!(&repeated, &now);

            let marks = |it: &Lifecycle| [it.completed(), it.released(), it.left()];
            prop_assert!(marks(&now).into_iter().zip(marks(&before)).all(|(a, b)| a >= b));
            prop_assert!(now.state() >= before.state());
            match now.state() {
                State::New => {}
                State::Streaming => prop_assert!(now.binding().is_some()),
                State::Complete => prop_assert!(before.state() != State::New),
                State::Revoked => continue,
            }
            prop_assert_eq!(now.orders().leave, now.completed() && now.released());
            prop_assert!(!(now.released() && now.left()));
        }
    });
}

#[test]
fn a_record_with_only_the_required_fields_is_read() {
    let fixture = Fixture::new();
    let id = fixture.deploy(&bootable(), None).unwrap().id;
    let path = fixture.folder.path().join(format!("deployments/{id}"));
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let disk =
        json!({"serial": "S1", "model": "M", "wwn": 7, "bytes": 1 << 30, "sector_bytes": 512});
    record["hints"] = json!({"serial": "s1", "wwn": null, "model": null, "size_gib": 1});
    record["lifecycle"] = json!({
        "state": "Streaming", "binding": {"machine": "52:54:00:00:00:01", "disk": disk},
        "completed": false, "released": false, "left": false, "error": null, "background_copy": true,
    });
    record["activity"]["report"] = json!([{"stage": "Os", "exits": 3}, record["created"]]);
    fs::write(&path, record.to_string()).unwrap();

    let read = fixture.store.deployment(id).unwrap().unwrap();
    assert_eq!(read.lifecycle.binding().unwrap().disk.wwn, Some(7));
    assert_eq!(read.lifecycle.orders().moderation, Moderation::default());
    assert_eq!(read.activity.report.unwrap().0.exits, 3);
    assert_eq!(json!(read.hints)["size"], "1");
}
