use std::time::Duration;

use lostwax_hal::DiskOp::{Flush, Write, Zero};
use lostwax_hal::{Clock, DiskError, DiskInfo};
use lostwax_stream::StartError;
use lostwax_wire::{ChunkIndex, DiskHints, Milestone, Plan, Rejection, Request, Stage, State};

use crate::sim::Act::{Disk, Record};
use crate::sim::{Machine, SECOND, SMALL, said};

const GIB: u64 = 1 << 30;

/// Boots a machine that must stop without touching its disk.
fn refusal(mut machine: Machine) -> StartError {
    let error = machine.boot().unwrap_err();
    assert_eq!(machine.take_trace(), []);
    error
}

fn disks() -> [DiskInfo; 5] {
    let disk = |serial: &str, model: &str, wwn, bytes, sector_bytes| DiskInfo {
        rotational: false,
        attachment: lostwax_hal::Attachment::Sata { port: 0 },
        serial: serial.into(),
        model: model.into(),
        wwn,
        bytes,
        sector_bytes,
    };
    [
        disk("TINY", "Stick", None, 1 << 20, 512),
        disk(
            "HUGE",
            "Platter",
            Some(0x5000_C500_0000_00AB),
            900 * GIB,
            512,
        ),
        disk("NATIVE", "Flash 4K", None, 4 * GIB, 4096),
        disk("SNUG", "Flash", None, 8 * GIB + GIB / 2, 512),
        disk("ROOMY", "Platter", Some(7), 500 * GIB, 512),
    ]
}

fn choice(hint: impl Fn(&mut DiskHints)) -> Result<String, StartError> {
    let mut machine = Machine::new(&SMALL);
    hint(&mut machine.server().hints);
    let binding = machine.bind(&disks())?;
    let serial = machine.server().bound.take().unwrap().serial;
    assert_eq!(disks()[binding.disk].serial, serial);
    Ok(serial)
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
fn without_hints_the_smallest_disk_that_suits_is_chosen() {
    assert_eq!(choice(|_| {}).unwrap(), "SNUG");
}

#[test]
fn hints_choose_in_any_letter_case() {
    let text = |text: &str| Some(text.to_owned());
    assert_eq!(choice(|h| h.serial = text(" huge ")).unwrap(), "HUGE");
    assert_eq!(choice(|h| h.model = text("PLATTER")).unwrap(), "ROOMY");
    assert_eq!(choice(|h| h.size_gib = Some(8)).unwrap(), "SNUG");
    for wwn in [
        "0x5000c500000000ab",
        "0X5000C500000000AB",
        "5000c500000000ab",
    ] {
        assert_eq!(choice(|h| h.wwn = text(wwn)).unwrap(), "HUGE");
    }
}

#[test]
fn hints_that_match_no_disk_get_a_list_of_the_disks() {
    let hints: [fn(&mut DiskHints); 3] = [
        |h| h.serial = Some("HUG".into()),
        |h| h.wwn = Some("not a number".into()),
        |h| (h.model, h.size_gib) = (Some("Platter".into()), Some(8)),
    ];
    for hint in hints {
        let error = choice(hint).unwrap_err().to_string();
        assert!(error.starts_with("no disk matches"), "{error}");
        assert!(error.contains("Platter (serial HUGE, wwn 0x5000c500000000ab, 900 GiB)"));
    }
}

#[test]
fn a_hinted_disk_that_is_too_small_is_refused_and_no_other_is_taken() {
    let error = choice(|h| h.serial = Some("TINY".into())).unwrap_err();
    assert_eq!(error.to_string(), "TINY is too small");
}

#[test]
fn a_later_boot_takes_the_bound_disk_or_none() {
    let mut machine = Machine::new(&SMALL);
    let [_, huge, _, snug, _] = disks();
    machine.bind(std::slice::from_ref(&huge)).unwrap();
    assert_eq!(machine.bind(&[snug.clone(), huge]).unwrap().disk, 1);
    let error = machine.bind(&[snug]).err().unwrap().to_string();
    assert!(error.contains("(serial HUGE) is gone") && error.contains("SNUG"));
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
