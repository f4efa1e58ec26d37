//! A commit is applied once at most, and only for the server that has the claim.

use crate::client::{No, delete, insert, put};
use crate::rig::{CLAIM, MIB, Rig};

#[test]
fn a_repeated_commit_does_nothing_also_after_a_kill() {
    let rig = Rig::new(16 * MIB);
    rig.client(4095)
        .commit_as(5, &[insert(0, "k", "first")])
        .unwrap();
    rig.client(1).commit(&[put(0, "k", "second")]).unwrap();
    for rig in [rig.killed(), rig] {
        let mut client = rig.client(4095);
        assert_eq!(client.commit_as(5, &[insert(0, "k", "first")]), Ok(()));
        let late = client.commit_as(4, &[delete(0, "k")]);
        assert!(matches!(late, Err(No::Failed(_))));
        assert_eq!(client.get(0, "k").unwrap(), b"second");
    }
}

#[test]
fn a_late_copy_of_a_refused_commit_stays_refused() {
    let rig = Rig::new(16 * MIB);
    let (mut client, mut other) = (rig.client(0), rig.client(1));
    let refused = [put(0, "a", ""), insert(0, "k", "mine")];
    other.commit(&[put(0, "k", "theirs")]).unwrap();
    assert_eq!(client.commit_as(9, &refused), Err(No::Exists(1)));
    other.commit(&[delete(0, "k")]).unwrap();
    assert_eq!(rig.client(0).commit_as(9, &refused), Err(No::Exists(1)));
    assert!(matches!(client.commit_as(8, &refused), Err(No::Failed(_))));
    assert_eq!(client.all(0), []);
}

#[test]
fn the_repeat_of_a_long_commit_that_filled_the_quota_is_not_called_full() {
    let rig = Rig::new(20 * MIB);
    let changes = [insert(0, "k", vec![1; 17 << 20])];
    assert_eq!(rig.client(0).commit_as(1, &changes), Ok(()));
    assert_eq!(rig.client(0).commit_as(1, &changes), Ok(()));
    assert_eq!(rig.client(1).commit_as(1, &changes), Err(No::Full));
}

#[test]
fn a_claim_passes_only_when_nobody_holds_it() {
    let rig = Rig::new(16 * MIB);
    assert_eq!(rig.stranger().hello(0, false), Err(No::Superseded));
    let (mut old, mut new) = (rig.client(0), rig.stranger());
    old.commit_as(50, &[put(0, "k", "old")]).unwrap();
    assert_eq!(new.hello(8, false), Err(No::Superseded));
    assert_eq!(new.hello(8, true), Err(No::Busy));
    drop((old, new));
    assert!(rig.failures().is_empty());

    rig.folder.set_quota(1);
    assert_eq!(rig.stranger().hello(8, true), Ok(()));
    for rig in [rig.killed(), rig] {
        assert_eq!(rig.stranger().hello(CLAIM, false), Err(No::Superseded));
        let mut new = rig.stranger();
        new.hello(8, false).unwrap();
        new.commit_as(1, &[put(0, "k", "new")]).unwrap();
        assert_eq!(new.get(0, "k").unwrap(), b"new");
    }
}
