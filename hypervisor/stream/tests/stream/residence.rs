//! A hypervisor that stays, and one that declines a machine.

use std::time::Duration;

use lostwax_hal::Clock;
use lostwax_stream::{StartError, Vigil};
use lostwax_wire::{Finding, MAX_FINDINGS, Misfit, Rejection, Request, Stage, State};

use crate::sim::{Machine, SECOND, SMALL};

pub struct Resident {
    pub machine: Machine,
    pub vigil: Vigil,
}

impl Resident {
    fn new() -> Self {
        Self::on(Machine::new(&SMALL))
    }

    /// Its copy has just ended under a running OS.
    pub fn on(mut machine: Machine) -> Self {
        (machine.server().resident, machine.farewell) = (true, None);
        machine.server().background_copy = true;
        machine.boot().unwrap();
        assert!(machine.service.is_resident());
        machine.engine().reside();
        machine.engine().status().stage = Stage::Os;
        machine.run_until(|machine| machine.engine().is_released());
        let vigil = Vigil::new(*machine.engine().status());
        Self { machine, vigil }
    }

    /// Polls, and says whether it may sleep then.
    pub fn run_for(&mut self, time: Duration) -> bool {
        let Machine { service, clock, .. } = &mut self.machine;
        let end = clock.now() + time;
        while clock.peek() < end {
            self.vigil.poll(service, clock.now());
        }
        self.vigil.may_sleep(service, clock.now())
    }

    fn silence_the_service(&mut self, silent: bool) {
        self.machine.server().ignores = if silent { |_| true } else { |_| false };
    }
}

#[test]
fn it_sleeps_only_while_the_service_can_be_trusted_to_knock() {
    let mut node = Resident::new();
    node.silence_the_service(true);
    assert!(!node.run_for(SECOND));
    node.silence_the_service(false);
    assert!(node.run_for(5 * SECOND));
    assert_eq!(node.machine.server().state, State::Complete);
    assert_eq!(node.machine.server().status.stage, Stage::Resident);

    node.silence_the_service(true);
    assert!(!node.run_for(6 * SECOND));
    node.silence_the_service(false);
    assert!(node.run_for(5 * SECOND));
}

#[test]
fn forgotten_by_the_service_it_stays_and_sleeps() {
    let mut node = Resident::new();
    let always = Duration::ZERO..Duration::MAX;
    node.machine.server().outage = Some((always, Some(Rejection::UnknownDeployment)));
    assert!(node.run_for(90 * SECOND) && !node.vigil.is_released());
    node.machine.server().outage = None;
    node.machine.server().released = true;
    assert!(!node.run_for(30 * SECOND) && node.vigil.is_released());
}

#[test]
fn a_flood_of_frames_keeps_it_awake_for_a_while() {
    let mut node = Resident::new();
    for (frames, sleeps) in [(100, true), (101, false)] {
        assert!(node.run_for(2 * SECOND));
        let now = node.machine.clock.now();
        (0..frames).for_each(|_| node.vigil.woken(now));
        assert_eq!(node.run_for(SECOND), sleeps);
    }
    assert!(node.run_for(10 * SECOND));
}

#[test]
fn it_leaves_when_released_or_revoked_even_if_nobody_hears_its_farewell() {
    for is_revoked in [false, true] {
        let mut node = Resident::new();
        assert!(node.run_for(SECOND) && !node.vigil.is_released());
        match is_revoked {
            true => node.machine.server().state = State::Revoked,
            false => node.machine.server().released = true,
        }
        assert!(!node.run_for(4 * SECOND) && node.vigil.is_released());
        node.silence_the_service(is_revoked);
        node.vigil.bid_farewell(Stage::Left);
        node.run_for(SECOND);
        assert_eq!(node.vigil.is_dismissed(), !is_revoked);
        node.run_for(60 * SECOND);
        assert!(node.vigil.is_dismissed());
        let has_heard = node.machine.server().status.stage == Stage::Left;
        assert_eq!(has_heard, !is_revoked);
    }
}

#[test]
fn it_records_a_completion_that_the_service_has_missed() {
    let mut node = Resident::new();
    node.machine.server().state = State::Streaming;
    assert!(node.run_for(5 * SECOND));
    assert_eq!(node.machine.server().state, State::Complete);
}

#[test]
fn a_bounded_wait_ends_and_the_next_one_lasts() {
    let mut machine = Machine::new(&SMALL);
    machine.server().outage = Some((Duration::ZERO..30 * SECOND, None));
    let bounded = machine.startup().within(5 * SECOND, |it| it.describe());
    assert_eq!(bounded, Err(StartError::Unreachable(None)));
    assert!(machine.clock.peek() < 6 * SECOND);
    assert_eq!(machine.startup().describe().unwrap().state, State::New);
}

#[test]
fn an_older_service_hears_a_refusal_as_a_failure() {
    for is_older in [false, true] {
        let mut machine = Machine::new(&SMALL);
        if is_older {
            machine.server().ignores = |request| matches!(request, Request::Decline { .. });
        }
        let declined = machine.startup().decline(Misfit::Hardware, "no".into());
        assert_eq!(declined, Ok(()));
        let server = machine.server();
        assert_eq!(server.error.as_deref(), Some("no"));
        assert_eq!(server.misfit, (!is_older).then_some(Misfit::Hardware));
    }
}

#[test]
fn a_report_that_is_too_long_keeps_what_is_fatal() {
    let finding = |n| Finding {
        kind: "disk".into(),
        name: "é".repeat(900),
        problem: Some("x".repeat(2000)),
        needed: n == MAX_FINDINGS,
    };
    let mut machine = Machine::new(&SMALL);
    let findings = (0..=MAX_FINDINGS).map(finding).collect();
    machine.startup().hand_in(findings).unwrap();
    let findings = &machine.server().findings;
    assert!(findings.len() == MAX_FINDINGS && findings.iter().any(Finding::is_fatal));
}
