//! Whenever the power fails: no durable write is lost, the deployment goes on from where it was, a
//! half-filled disk does not boot, and the guest sees exactly the view.

use lostwax_hal::{Access, Span};
use lostwax_wire::State;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::sim::{
    CHUNK, Machine, SECOND, SECTOR, SMALL, Survivors, chunks, clear, overlap, sectors, write,
    write_fua,
};

#[derive(Debug, Clone, Copy)]
enum Move {
    /// Issues a command, after any in flight that it overlaps.
    Issue(Access),
    Drain,
    Reset,
    Idle {
        millis: u32,
    },
    Background(bool),
}

fn clash(a: Access, b: Access) -> bool {
    let span = |access| match access {
        Access::Read(span) | Access::Write { span, .. } | Access::Clear { span, .. } => Some(span),
        Access::Flush => None,
    };
    span(a).zip(span(b)).is_some_and(|(a, b)| overlap(a, b))
}

/// Boots and plays the moves, as far as the power lasts.
fn play(machine: &mut Machine, moves: &[Move]) {
    if let Err(error) = machine.boot() {
        assert!(!machine.disk.has_power, "{error}");
        return;
    }
    for &step in moves {
        match step {
            Move::Issue(access) => {
                machine.run_until(|m| !m.held.iter().any(|(_, held)| clash(access, held.access)));
                machine.submit(access);
            }
            Move::Drain => _ = machine.drain(),
            Move::Reset => machine.withdraw(),
            Move::Idle { millis } => _ = machine.run_for(SECOND / 1000 * millis),
            Move::Background(on) => machine.server().background_copy = on,
        }
    }
}

/// Checks what firmware would find on a disk that has just lost power.
fn check_disk(machine: &Machine) {
    let (disk, state) = (&machine.disk.medium, machine.server().state);
    if state == State::New {
        let untouched = Machine::new(&SMALL).disk.medium;
        assert!(
            SMALL
                .body()
                .iter()
                .all(|&span| disk.peek(span) == untouched.peek(span))
        );
    } else if state == State::Complete {
        machine.check_bare(SMALL.tables().into_iter().chain(SMALL.body()));
    } else if !SMALL.tables().iter().all(|&table| disk.is_zero(table)) {
        machine.check_bare(SMALL.body());
    }
}

/// Takes a deployment that lost power to its end, and checks the disk there.
fn check_recovery(mut machine: Machine) {
    if machine.is_complete() {
        return;
    }
    machine.boot().unwrap();
    for span in SMALL.tables() {
        machine.read(span);
    }
    machine.finish();
    machine
        .after_power_cut(Survivors::None)
        .check_bare([SMALL.whole()]);
}

fn cut_at_every_operation(start: &Machine, moves: &[Move], survivors: Survivors) -> usize {
    for operations in 0.. {
        let mut machine = start.after_power_cut(Survivors::All);
        machine.disk.fuse = Some(operations);
        play(&mut machine, moves);
        if machine.disk.has_power {
            machine.finish();
        }
        if machine.disk.has_power {
            return operations;
        }
        println!("power cut after {operations} operations");
        let machine = machine.after_power_cut(survivors);
        check_disk(&machine);
        check_recovery(machine);
    }
    unreachable!()
}

fn a_small_life(survivors: Survivors) {
    use Move::{Drain, Issue};
    let moves = [
        Issue(Access::Read(chunks(6, 1))),
        Issue(write(sectors(2, 126, 4))),
        Drain,
        Issue(Access::Flush),
        Drain,
        Issue(write_fua(sectors(0, 127, 2))),
        Drain,
        Issue(write(sectors(30, 0, 3))),
        Issue(write_fua(sectors(7, 3, 2))),
        Issue(write(sectors(2, 127, 1))),
        Drain,
        Issue(Access::Flush),
        Drain,
    ];
    let operations = cut_at_every_operation(&Machine::new(&SMALL), &moves, survivors);
    assert!(operations > 50, "{operations}");
}

#[test]
fn a_cut_at_every_operation_that_drops_the_cache() {
    a_small_life(Survivors::None);
}

#[test]
fn a_cut_at_every_operation_that_keeps_only_the_newest_write() {
    a_small_life(Survivors::Newest);
}

#[test]
fn a_cut_at_every_operation_that_tears_every_write() {
    a_small_life(Survivors::Torn);
}

#[test]
fn a_cut_at_every_operation_of_a_boot_that_repairs_the_map() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write_fua(sectors(0, 127, 2)));
    let mut machine = machine.after_power_cut(Survivors::None);
    machine.disk.tamper(SMALL.map_page(0)[1].offset, b"torn");
    assert!(cut_at_every_operation(&machine, &[], Survivors::Torn) > 20);
}

/// Spans near the borders between chunks, and most often near those of the tables and the map.
fn span() -> impl Strategy<Value = Span> {
    let border = prop_oneof![0..14_u64, proptest::sample::select(&[0, 1, 13, 29, 30])];
    let length = prop_oneof![4 => 1..9_u64, 1 => 1..300_u64];
    (border, 0..8_u64, length).prop_map(|(border, shift, length)| {
        let offset = (border * CHUNK + shift * SECTOR).saturating_sub(5 * SECTOR);
        Span::new(offset, (length * SECTOR).min(SMALL.disk_bytes - offset))
    })
}

fn any_move() -> impl Strategy<Value = Move> {
    // Whether a write to the map partition fails depends on the moment, so it is tested apart.
    let writable = || span().prop_filter("map", |&span| !overlap(span, SMALL.map_partition()));
    prop_oneof![
        3 => span().prop_map(|span| Move::Issue(Access::Read(span))),
        4 => writable().prop_map(|span| Move::Issue(write(span))),
        2 => writable().prop_map(|span| Move::Issue(write_fua(span))),
        2 => writable().prop_map(|span| Move::Issue(clear(span))),
        2 => Just(Move::Issue(Access::Flush)),
        3 => Just(Move::Drain),
        1 => Just(Move::Reset),
        2 => prop_oneof![0..20_u32, 0..400_u32].prop_map(|millis| Move::Idle { millis }),
        1 => any::<bool>().prop_map(Move::Background),
    ]
}

/// What the guest does, after how many operations the power fails at the latest, and what survives.
fn boot() -> impl Strategy<Value = (Vec<Move>, usize, Survivors)> {
    let survivors = any::<u64>().prop_map(Survivors::Random);
    (vec(any_move(), 0..30), 0..120_usize, survivors)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn random_guests_and_random_cuts(boots in vec(boot(), 1..4)) {
        let mut machine = Machine::new(&SMALL);
        for (moves, operations, survivors) in boots {
            if !machine.is_complete() {
                machine.disk.fuse = Some(operations);
                play(&mut machine, &moves);
                machine = machine.after_power_cut(survivors);
                check_disk(&machine);
            }
        }
        check_recovery(machine);
    }
}
