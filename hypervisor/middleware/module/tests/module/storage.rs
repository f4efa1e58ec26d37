//! Files that keep to the quota and the limits.

use std::io::ErrorKind::{InvalidInput, QuotaExceeded};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use lostwax_module::Folder;
use lostwax_module::protocol::Limits;
use tempfile::{TempDir, tempdir};

fn folder() -> (TempDir, Folder) {
    let root = tempdir().unwrap();
    std::fs::write(root.path().join("earlier"), [0; 400]).unwrap();
    let folder = Folder::at(root.path()).unwrap();
    folder.lock().unwrap();
    folder.set_quota(1000);
    (root, folder)
}

#[test]
fn files_share_the_quota_and_may_always_shrink() {
    let (_root, folder) = folder();
    let file = folder.open_or_create("file").unwrap();
    assert_eq!(file.resize(601, 0).unwrap_err().kind(), QuotaExceeded);
    file.resize(600, 0).unwrap();
    assert_eq!(file.write_at(599, b"ab").unwrap_err().kind(), InvalidInput);
    file.resize(610, 10).unwrap();
    folder.set_quota(1);
    file.resize(100, 0).unwrap();
    assert_eq!(folder.bytes(), 500);
}

#[test]
fn scratch_files_share_a_bound_and_leave_nothing() {
    let (root, folder) = folder();
    let first = folder.scratch(70, 100).unwrap();
    assert!(folder.scratch(31, 100).is_err());
    drop(first);
    let _second = folder.scratch(100, 100).unwrap();
    assert!(!root.path().join("scratch").exists());
    assert_eq!(folder.flow().operations.total, 3);
}

#[test]
fn writes_that_touch_are_one_operation() {
    let (_root, folder) = folder();
    let file = folder.open_or_create("file").unwrap();
    file.resize(100, 0).unwrap();
    for offset in [20, 0, 50, 10, 0] {
        file.write_at(offset, &[1; 10]).unwrap();
    }
    file.sync().unwrap();
    let flow = folder.flow();
    assert_eq!((flow.operations.total, flow.bytes.total), (2, 50));
}

#[test]
fn reads_take_as_long_as_the_limit_says() {
    let (_root, folder) = folder();
    let file = folder.open("earlier").unwrap().unwrap();
    folder.set_limits(Limits {
        iops: NonZeroU64::new(200),
        ..Limits::default()
    });
    let start = Instant::now();
    (0..51).for_each(|_| file.read_at(0, &mut [0]).unwrap());
    // Ten may have been saved up, and the last is on credit.
    assert!(start.elapsed() >= Duration::from_millis(200));
}
