//! How a fence's rules reach the host, and that nothing lifts it.

use std::time::Duration;

use lostwax_stream::StartError;
use lostwax_wire::{Edition, Object, Rejection, Request, Rules, State};

use crate::residence::Resident;
use crate::sim::{Machine, SECOND, SMALL};

fn edition(epoch: u64) -> Edition {
    let mut rules = Rules::default();
    rules.vlans.push(epoch as u16);
    Edition { epoch, rules }
}

fn fenced() -> Machine {
    Machine::fenced(&SMALL, edition(1))
}

/// As the host does, and returns what it has put in force.
fn enforce(machine: &mut Machine) -> Option<Edition> {
    let edition = machine.service.take_rules()?;
    machine.service.fence_status().unwrap().epoch = edition.epoch;
    Some(edition)
}

fn asleep() -> Resident {
    let mut node = Resident::on(fenced());
    assert_eq!(enforce(&mut node.machine), Some(edition(1)));
    assert!(node.run_for(5 * SECOND));
    node
}

fn is_fetch_of_rules(request: &Request) -> bool {
    matches!(request, Request::Fetch(it) if matches!(it.object, Object::Rules { .. }))
}

#[test]
fn a_boot_waits_for_its_first_rules_as_it_does_for_an_older_service() {
    let is_new =
        |request: &Request| matches!(request, Request::DescribeFenced | Request::Patrol(_));
    for ignores in [is_fetch_of_rules as fn(&Request) -> bool, is_new] {
        let mut machine = fenced();
        machine.server().ignores = ignores;
        let bounded = machine.startup().within(20 * SECOND, |it| it.describe());
        assert_eq!(bounded, Err(StartError::Unreachable(None)));
        assert_eq!(enforce(&mut machine), None);
        machine.server().ignores = |_| false;
        machine.startup().describe().unwrap();
        assert_eq!(enforce(&mut machine), Some(edition(1)));
    }
}

#[test]
fn stale_media_do_not_hand_back_to_the_firmware() {
    let mut machine = fenced();
    machine.server().state = State::Revoked;
    assert_eq!(machine.startup().describe(), Err(StartError::FenceOver));

    let mut machine = fenced();
    let always = Duration::ZERO..Duration::MAX;
    machine.server().outage = Some((always, Some(Rejection::UnknownDeployment)));
    assert_eq!(machine.startup().describe(), Err(StartError::FenceOver));
}

#[test]
fn rules_change_during_the_copy_and_never_go_back() {
    let mut machine = fenced();
    machine.boot().unwrap();
    enforce(&mut machine);
    for (served, taken) in [(3, Some(edition(3))), (2, None)] {
        machine.server().fence = Some(edition(served));
        machine.run_for(2 * SECOND);
        assert_eq!(enforce(&mut machine), taken);
    }
    assert_eq!(machine.server().patrol.unwrap().epoch, 3);
}

#[test]
fn a_resident_stays_awake_until_the_service_knows_that_new_rules_are_in_force() {
    let mut node = asleep();
    node.machine.server().fence = Some(edition(2));
    assert!(!node.run_for(2 * SECOND));
    assert_eq!(enforce(&mut node.machine), Some(edition(2)));
    assert!(!node.run_for(Duration::ZERO));
    node.machine.service.fence_status().unwrap().drops.vlan = 4;
    assert!(node.run_for(SECOND / 10));
    let told = node.machine.server().patrol.unwrap();
    assert_eq!((told.epoch, told.drops.vlan), (2, 4));
}

#[test]
fn rules_that_change_while_they_are_fetched_give_way_to_the_next() {
    let mut node = asleep();
    node.machine.server().ignores = is_fetch_of_rules;
    node.machine.server().fence = Some(edition(2));
    node.run_for(2 * SECOND);
    node.machine.server().fence = Some(edition(3));
    node.machine.server().ignores = |_| false;
    node.run_for(4 * SECOND);
    assert_eq!(enforce(&mut node.machine), Some(edition(3)));
}

#[test]
fn told_to_leave_it_stays_and_revoked_it_closes_the_fence() {
    let mut node = asleep();
    node.machine.server().released = true;
    assert!(node.run_for(5 * SECOND));
    assert_eq!(enforce(&mut node.machine), None);
    node.machine.server().state = State::Revoked;
    node.run_for(5 * SECOND);
    assert_eq!(enforce(&mut node.machine), Some(Edition::CLOSED));
    assert!(!node.vigil.is_released());
}
