//! A full quota and a full disk.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind::StorageFull};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use lostwax_module::folder::{Act, Witness};
use tempfile::tempdir;

use crate::client::{Change, Client, No, delete, insert, put};
use crate::rig::{MIB, Rig, noise};

/// So that a delete seldom frees a page, and an insert seldom finds room in one.
fn scattered(key: u32) -> [u8; 4] {
    key.wrapping_mul(0x9e37_79b1).to_be_bytes()
}

/// Inserts rows from `first` on, `batch` to a commit, and returns the first that did not fit.
fn fill(client: &mut Client, first: u32, batch: u32, bytes: usize) -> u32 {
    let mut next = first;
    loop {
        let row = |key: u32| insert(0, scattered(key), noise(key.into(), bytes));
        match client.commit(&(next..next + batch).map(row).collect::<Vec<_>>()) {
            Ok(()) => next += batch,
            Err(why) => {
                assert_eq!(why, No::Full);
                return next;
            }
        }
    }
}

fn deletes(keys: impl Iterator<Item = u32>) -> Vec<Change> {
    keys.map(|key| delete(0, scattered(key))).collect()
}

#[test]
fn a_full_quota_refuses_cleanly_and_deletes_make_room() {
    const QUOTA: u64 = 20 * MIB;
    for (batch, bytes) in [(200, 600), (1, 512 << 10)] {
        let rig = Rig::new(QUOTA);
        let mut client = rig.client(0);
        let rows = fill(&mut client, 0, batch, bytes);
        let [_, used, entries] = client.usage(0);
        assert!((QUOTA - MIB..=QUOTA).contains(&used), "{used}");
        assert_eq!(entries, u64::from(rows));
        assert!(rig.folder.bytes() <= QUOTA + QUOTA / 8 + 9 * MIB);

        // It touches every page, and so needs a copy of each.
        client.commit(&deletes((0..rows).step_by(2))).unwrap();
        assert!(fill(&mut client, rows, batch, bytes) - rows >= rows / 2 - batch);
        client.commit(&[Change::Drop(0)]).unwrap();
        assert_eq!(fill(&mut client, 0, batch, bytes), rows);
    }
}

#[test]
fn a_lowered_quota_loses_nothing_and_a_raised_one_holds_at_once() {
    let rig = Rig::new(24 * MIB);
    let rows = fill(&mut rig.client(0), 0, 4, 50_000);
    rig.folder.set_quota(MIB);
    let rig = rig.killed();
    let mut client = rig.client(1);
    assert_eq!(client.all(0).len(), rows as usize);
    assert_eq!(client.commit(&[put(1, "k", "")]), Err(No::Full));
    client.commit(&[put(0, [0; 4], "shorter")]).unwrap();
    client.commit(&deletes(1..rows)).unwrap();
    let next = fill(&mut client, rows, 1, 50_000);
    assert!(next > rows);
    rig.folder.set_quota(2 * MIB);
    assert!(fill(&mut client, next, 1, 50_000) > next);
}

#[test]
fn a_full_disk_refuses_cleanly_while_readers_read_on() {
    let capacity = Arc::new(AtomicU64::new(15 * MIB));
    let (same_capacity, lengths) = (capacity.clone(), Mutex::new(BTreeMap::new()));
    let witness: Witness = Box::new(move |name, act| {
        let mut lengths = lengths.lock().unwrap();
        if name == "journal" && lengths.get("reserve") == Some(&0) {
            return Err(io::Error::other(
                "a commit may not fit into the next checkpoint",
            ));
        }
        if let Act::Resize(length) = act {
            let before = lengths.get(name).copied().unwrap_or(0);
            let after = lengths.values().sum::<u64>() - before + length;
            if length > before && after > same_capacity.load(SeqCst) {
                return Err(StorageFull.into());
            }
            lengths.insert(name.to_owned(), length);
        }
        Ok(())
    });
    let rig = Rig::witnessed(tempdir().unwrap(), 24 * MIB, witness).unwrap();
    let (mut client, mut reader) = (rig.client(0), rig.client(1));
    client.commit(&[put(1, "k", "v")]).unwrap();
    let rows = thread::scope(|scope| {
        let writer = scope.spawn(|| fill(&mut client, 0, 40, 1000));
        while !writer.is_finished() {
            assert_eq!(reader.get(1, "k").unwrap(), b"v");
        }
        writer.join().unwrap()
    });
    let [quota, used, entries] = client.usage(0);
    assert!(
        used < quota - MIB && rows > 3000 && entries == u64::from(rows),
        "{rows}"
    );

    // Each round leaves the leaves emptier, and takes more pages.
    let (mut oldest, mut next) = (0, rows);
    for _ in 0..3 {
        client.commit(&deletes(oldest..oldest + 600)).unwrap();
        oldest += 600;
        next = fill(&mut client, next, 20, 4100);
    }
    let reserve = rig.root.path().join("reserve").metadata().unwrap();
    assert!(next > rows && reserve.len() == 0);
    assert_eq!(rig.killed().client(0).all(0).len() as u32, next - oldest);
    client.commit(&[Change::Drop(0)]).unwrap();
    next = fill(&mut client, 0, 40, 1000);
    assert!(next > rows / 2);

    capacity.store(u64::MAX, SeqCst);
    fill(&mut client, next, 40, 1000);
    assert!(client.usage(0)[1] > quota - MIB);
}

#[test]
fn spaces_count_against_the_quota() {
    let rig = Rig::new(MIB);
    let mut client = rig.client(0);
    let spaces = |count| (0..count).map(|it| put(it, "", "")).collect::<Vec<_>>();
    assert_eq!(client.commit(&spaces(200)), Err(No::Full));
    assert_eq!(client.commit(&spaces(5000)), Err(No::Full));
    assert_eq!(client.usage(0)[1], 0);
    assert_eq!(client.commit(&spaces(100)), Ok(()));
}
