//! A guest that keeps its disk busy, and checks every answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crate::guest::{DATA, FLUSH, Guest, READ, WRITE, request};
use crate::server::until;

const DEPTH: u16 = 32;
const BLOCK: usize = 4096;

pub struct Load {
    answered: Arc<AtomicU64>,
    is_ending: Arc<AtomicBool>,
    thread: JoinHandle<Guest>,
}

impl Load {
    pub fn start(mut guest: Guest) -> Self {
        let (answered, is_ending) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (count, ending) = (answered.clone(), is_ending.clone());
        let thread = thread::spawn(move || {
            run(&mut guest, &count, &ending);
            guest
        });
        Self {
            answered,
            is_ending,
            thread,
        }
    }

    pub fn answered(&self) -> u64 {
        self.answered.load(Ordering::Relaxed)
    }

    pub fn progress(&self) {
        let wanted = self.answered() + 4 * u64::from(DEPTH);
        until(|| self.answered() >= wanted || self.thread.is_finished());
        assert!(!self.thread.is_finished(), "the guest has failed");
    }

    /// Once every request has had its one answer.
    pub fn end(self) -> Guest {
        self.is_ending.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

/// Each head has a block of its own, which it writes anew, reads back, and sometimes flushes.
fn run(guest: &mut Guest, answered: &AtomicU64, is_ending: &AtomicBool) {
    let disk = &mut guest.disk;
    let place = |head: u16| {
        (
            DATA + u64::from(head) * 2 * BLOCK as u64,
            u64::from(head) * BLOCK as u64,
        )
    };
    let content = |head: u16, turn: u64| {
        (turn << 16 | u64::from(head))
            .to_le_bytes()
            .repeat(BLOCK / 8)
    };
    let question = |head, turn: u64| match turn % 2 {
        _ if turn % 64 >= 62 => (request(FLUSH, 0, &[]), 0),
        0 => (request(WRITE, place(head).1, &content(head, turn)), 0),
        _ => (request(READ, place(head).1, &[]), BLOCK),
    };
    let mut turns = vec![Some(0); DEPTH.into()];
    for head in 0..DEPTH {
        disk.offer(1, head, place(head).0, &question(head, 0).0, 1);
    }
    while turns.iter().any(Option::is_some) {
        let head = disk.used(1).head as u16;
        let turn = turns[usize::from(head)].take().expect("a second answer");
        let (asked, length) = question(head, turn);
        let answer = disk.get(place(head).0 + asked.len() as u64, length + 1);
        assert_eq!(answer[length], 0);
        assert!(
            length == 0 || answer[..length] == content(head, turn - 1),
            "a stale block"
        );
        answered.fetch_add(1, Ordering::Relaxed);
        if !is_ending.load(Ordering::Relaxed) {
            let (asked, length) = question(head, turn + 1);
            disk.offer(1, head, place(head).0, &asked, length + 1);
            turns[usize::from(head)] = Some(turn + 1);
        }
    }
}
