//! A guest can neither take more memory than there is, nor keep it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use lostwax_module::{Budget, Connection};

use crate::supervisor::until;

const PATIENCE: Duration = Duration::from_millis(40);

fn connection() -> (UnixStream, Connection) {
    let (guest, ours) = UnixStream::pair().unwrap();
    (guest, Connection::with_patience(ours, PATIENCE).unwrap())
}

#[test]
fn small_leases_do_not_pass_a_large_one_that_waits() {
    let budget = Budget::new(100);
    let held = budget.try_lease(60).unwrap();
    assert!(budget.try_lease(41).is_none() && budget.try_lease(40).is_some());
    thread::scope(|scope| {
        let large = scope.spawn(|| budget.lease(100));
        until(|| budget.try_lease(1).is_none());
        assert!(!large.is_finished());
        drop(held);
    });
    assert!(budget.try_lease(100).is_some());
}

#[test]
fn a_guest_may_idle_but_not_stall() {
    let (mut guest, mut connection) = connection();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(3 * PATIENCE);
            guest.write_all(b"half").unwrap();
        });
        assert!(connection.has_request());
    });
    assert!(connection.read_exact(&mut [0; 8]).is_err());
}

#[test]
fn a_guest_may_not_trickle() {
    let (mut guest, mut connection) = connection();
    thread::spawn(move || {
        while guest.write_all(b".").is_ok() {
            thread::sleep(PATIENCE / 4);
        }
    });
    assert!(connection.has_request());
    assert!(connection.read_exact(&mut [0; 1000]).is_err());
}

#[test]
fn a_guest_must_take_its_reply() {
    let (guest, mut connection) = connection();
    assert!(connection.write_all(&vec![0; 16 << 20]).is_err());
    drop(guest);
    assert!(!connection.has_request());
}
