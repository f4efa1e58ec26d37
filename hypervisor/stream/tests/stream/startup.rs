use std::time::Duration;

use lostwax_hal::DiskOp::{Flush, Write, Zero};
use lostwax_hal::{Clock, DiskError};
use lostwax_stream::StartError;
use lostwax_wire::{ChunkIndex, Milestone, Plan, Rejection, Request, Stage, State};

use crate::sim::Act::{Disk, Record};
use crate::sim::{Machine, SECOND, SMALL, said};

/// Boots a machine that must stop without touching its disk.
fn refusal(mut machine: Machine) -> StartError {
    let error = machine.boot().unwrap_err();
    assert_eq!(machine.take_trace(), []);
    error
}

#[test]
fn the_old_tables_are_spoiled_and_an_empty_map_is_durable_before_streaming_is_recorded() {
    let ([first_table, last_table], [first, second]) = (SMALL.tables(), SMALL.map_page(0));
    let expected = [
        Disk(Zero(first_table)),
        Disk(Zero(last_table)),
        Disk(Flush),
        Disk(Write(first)),
        Disk(Flush),
        Disk(Write(second)),
        Disk(Flush),
        Record(Milestone::Streaming),
    ];
    assert_eq!(Machine::booted(&SMALL).take_trace(), expected);
}

#[test]
fn a_disk_that_is_too_small_is_untouched() {
    let mut machine = Machine::new(&SMALL);
    machine.disk.info.bytes -= 512;
    assert_eq!(refusal(machine).to_string(), "SIM-1 is too small");
}

#[test]
fn a_complete_or_revoked_deployment_writes_nothing() {
    for state in [State::Complete, State::Revoked] {
        let machine = Machine::new(&SMALL);
        machine.server().state = state;
        assert_eq!(refusal(machine), StartError::Nonsense);
    }
}

#[test]
fn a_plan_that_does_not_fit_the_disk_writes_nothing() {
    let flaws: [fn(&mut Plan); 9] = [
        |plan| plan.content.swap(0, 1),
        |plan| plan.content[0].count = 13,
        |plan| plan.content[1].count = 2,
        |plan| plan.content[2].count = 3,
        |plan| plan.content[2].count = u64::MAX,
        |plan| plan.tables.push(ChunkIndex(10)),
        |plan| plan.map.count = 3,
        |plan| plan.map.first = ChunkIndex(31),
        |plan| plan.map.first = ChunkIndex(u64::MAX),
    ];
    for flaw in flaws {
        let machine = Machine::new(&SMALL);
        flaw(&mut machine.server().plan);
        assert_eq!(refusal(machine), StartError::Nonsense);
    }
}

#[test]
fn stale_media_write_nothing() {
    let machine = Machine::new(&SMALL);
    let always = Duration::ZERO..Duration::MAX;
    machine.server().outage = Some((always, Some(Rejection::UnknownDeployment)));
    assert_eq!(refusal(machine), StartError::UnknownDeployment);
}

#[test]
fn a_service_that_will_not_talk_is_named_once_and_waited_for() {
    for (rejection, phrase) in [
        (None, "cannot reach the image service"),
        (Some(Rejection::WrongKey), "refused the key"),
        (Some(Rejection::Version), "protocol version 1"),
    ] {
        for (seconds, lines) in [(9, 0), (25, 1)] {
            let mut machine = Machine::new(&SMALL);
            machine.server().outage = Some((Duration::ZERO..seconds * SECOND, rejection));
            machine.boot().unwrap();
            assert_eq!((said(phrase), said("")), (lines, lines));
            assert!(machine.clock.now() < (seconds + 1) * SECOND);
        }
    }
}

#[test]
fn a_service_that_answers_only_hellos_is_named_too() {
    let mut machine = Machine::new(&SMALL);
    machine.server().ignores = |request| *request == Request::Describe && said("cannot reach") == 0;
    machine.boot().unwrap();
    assert!(machine.clock.now() < 15 * SECOND);
}

#[test]
fn a_rescue_gives_up_on_a_silent_service() {
    let mut machine = Machine::new(&SMALL);
    machine.service.give_up_after(3 * SECOND);
    machine.server().outage = Some((Duration::ZERO..4 * SECOND, None));
    assert_eq!(refusal(machine), StartError::Unreachable(None));
}

#[test]
fn a_disk_that_fails_is_not_recorded_as_streaming() {
    let mut machine = Machine::new(&SMALL);
    machine.disk.broken = |op| op == Write(SMALL.map_page(0)[1]);
    assert_eq!(machine.boot(), Err(DiskError::Device(0x51).into()));
    assert_eq!(machine.server().state, State::New);
}

#[test]
fn a_failure_reaches_the_service_after_the_newest_lines_of_the_log() {
    let mut machine = Machine::new(&SMALL);
    let lines: Vec<_> = (0..200).map(|n| n.to_string()).collect();
    for line in &lines {
        machine.service.log(line.clone());
    }
    machine.startup().fail("no AMD-V".into()).unwrap();
    let server = machine.server();
    assert_eq!(server.error.as_deref(), Some("no AMD-V"));
    assert_eq!(server.log, lines[200 - 128..]);
}

#[test]
fn a_boot_that_needs_no_hypervisor_says_that_it_has_left() {
    let mut machine = Machine::new(&SMALL);
    machine.startup().farewell().unwrap();
    assert_eq!(machine.server().status.stage, Stage::Left);
}
