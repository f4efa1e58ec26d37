//! A disk that boots on its memo's word, and a service that has missed the end of its copy.

use lostwax_hal::DiskOp;
use lostwax_stream::{Startup, is_whole};
use lostwax_wire::{Memo, Request, State};

use crate::resume::{PAGE_BYTES, forge, interrupted};
use crate::sim::{Act, DEPLOYMENT, Machine, SECOND, SMALL, Survivors};

fn memo() -> Memo {
    let mut machine = Machine::new(&SMALL);
    let disks = [machine.disk.info.clone()];
    machine.bind(&disks).unwrap().memo(DEPLOYMENT)
}

/// A machine that is off. Its copy has ended, and its service has not heard of that.
fn unrecorded() -> Machine {
    let mut machine = Machine::booted(&SMALL);
    machine.server().background_copy = true;
    machine.server().ignores = |request| matches!(request, Request::Record(_));
    machine.run_for(5 * SECOND);
    machine.server().ignores = |_| false;
    assert!(!machine.is_complete());
    machine.after_power_cut(Survivors::None)
}

fn catch_up(machine: &mut Machine) -> State {
    let mut brief = machine.startup().describe().unwrap();
    let (service, clock) = (&mut machine.service, &machine.clock);
    let mut startup = Startup { service, clock };
    startup
        .catch_up(&mut brief, &memo(), &mut machine.disk)
        .unwrap();
    assert_eq!(brief.state, machine.server().state);
    brief.state
}

fn has_written(machine: &Machine, is_place: impl Fn(u64) -> bool) -> bool {
    machine.take_trace().iter().any(|act| {
        matches!(act, Act::Disk(DiskOp::Write(span) | DiskOp::Zero(span)) if is_place(span.offset))
    })
}

#[test]
fn whenever_the_power_fails_a_whole_disk_has_its_tables_for_good() {
    let memo = memo();
    for survivors in [
        Survivors::All,
        Survivors::None,
        Survivors::Newest,
        Survivors::Torn,
    ] {
        let mut was_whole = false;
        for operations in 0.. {
            let mut running = Machine::booted(&SMALL);
            running.disk.fuse = Some(operations);
            running.finish();
            let mut machine = running.after_power_cut(survivors);
            let context = format!("{survivors:?}, after {operations} operations");
            let whole = is_whole(&mut machine.disk, &memo).unwrap();
            assert!(whole || !(was_whole || machine.is_complete()), "{context}");
            was_whole = whole;
            if whole {
                machine.check_bare(SMALL.tables().into_iter().chain(SMALL.body()));
            }
            if whole && !machine.is_complete() {
                machine.boot().unwrap();
                machine.finish();
                let is_table = |offset| SMALL.tables().iter().any(|it| it.offset == offset);
                assert!(!has_written(&machine, is_table), "{context}");
            }
            if running.disk.has_power {
                break;
            }
        }
        assert!(was_whole);
    }
}

#[test]
fn a_map_that_cannot_be_read_or_is_not_ours_leaves_a_disk_in_doubt() {
    let harms: [fn(&mut Machine); 3] = [
        |m| m.disk.broken = |op| op == DiskOp::Read(SMALL.map_page(0)[1]),
        |m| forge(m, SMALL.map_page(0)[0], 4, &[2]),
        |m| forge(m, SMALL.map_page(0)[0], 8, &[0]),
    ];
    for harm in harms {
        let mut machine = unrecorded();
        harm(&mut machine);
        assert_ne!(is_whole(&mut machine.disk, &memo()), Ok(true));
        let complete = Memo {
            plan: None,
            ..memo()
        };
        assert_eq!(is_whole(&mut machine.disk, &complete), Ok(true));
    }
}

#[test]
fn a_missed_completion_is_recorded_and_spares_what_the_guest_keeps_in_the_map_partition() {
    for reused_copies in 0..=2 {
        let mut machine = unrecorded();
        for page in &SMALL.map_page(0)[..reused_copies] {
            machine.disk.tamper(page.offset, &[0x5A; PAGE_BYTES]);
        }
        assert_eq!(catch_up(&mut machine), State::Complete);
        assert!(!has_written(&machine, |_| true));
    }
}

#[test]
fn a_half_filled_disk_is_not_taken_for_complete_even_with_its_map_gone() {
    let mut machine = interrupted();
    assert_eq!(catch_up(&mut machine), State::Streaming);
    for page in SMALL.map_page(0) {
        machine.disk.tamper(page.offset, &[0; PAGE_BYTES]);
    }
    assert_eq!(catch_up(&mut machine), State::Streaming);
}
