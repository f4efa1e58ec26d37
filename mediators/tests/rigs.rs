//! Whole drivers on each disk mediator, beside an engine's own commands, in random orders.

use std::collections::BTreeMap;
use std::task::Poll;

use lostwax_hal::{Access, DiskOp, Gate, Payload, Span, Ticket, Verdict};
use lostwax_sim::ahci::AhciRig;
use lostwax_sim::clock::FakeClock;
use lostwax_sim::ide::IdeRig;
use lostwax_sim::medium::Medium;
use lostwax_sim::nvme::NvmeRig;
use lostwax_sim::pattern;
use lostwax_sim::rig::{Command, MAX_TRANSFER_BYTES, Rig};
use proptest::prelude::*;
use proptest::test_runner::TestRng;

/// The guest's commands go to lanes of their own, so that their order does not matter.
const LANE: u64 = 128 << 10;
const LANES: u64 = 4;
/// The gate serves this lane from a copy beyond the others, and fails the next.
const SERVED: u64 = 2;
const FAILED: u64 = 3;
const COPY: u64 = LANES * LANE;
const OURS: Span = Span {
    offset: COPY + LANE,
    length: 8192,
};

struct Lanes {
    medium: Medium,
    holding: bool,
}

impl Gate for Lanes {
    fn admit(&mut self, _: Ticket, access: Access, payload: &dyn Payload) -> Verdict {
        let copy = |span: Span| Span::new(COPY + span.offset % LANE, span.length);
        match access {
            _ if self.holding => return Verdict::Hold,
            Access::Write { span, .. } | Access::Clear { span, .. }
                if span.offset / LANE == FAILED =>
            {
                return Verdict::Fail;
            }
            Access::Read(span) if span.offset / LANE == SERVED => {
                payload.write(0, &self.medium.peek(copy(span))).unwrap();
            }
            Access::Write { span, .. } if span.offset / LANE == SERVED => {
                let mut data = vec![0; span.length as usize];
                payload.read(0, &mut data).unwrap();
                self.medium.write(copy(span).offset, &data, false).unwrap();
            }
            _ => return Verdict::Pass,
        }
        Verdict::Served
    }

    fn cancel(&mut self, _: Ticket) {}
}

fn command(lane: u64, sector_bytes: u64, random: &mut TestRng) -> Command {
    let most = [8192, 8192, MAX_TRANSFER_BYTES][random.random_range(0..3)];
    let length = sector_bytes * random.random_range(1..=most / sector_bytes);
    let offset = lane * LANE + sector_bytes * random.random_range(0..4);
    match random.random_range(0..12) {
        0 => Command::Flush,
        1 => Command::SetWriteCache(random.random()),
        2 => Command::Shutdown,
        3 if lane != SERVED => Command::Clear(vec![Span::new(offset, length)]),
        3..8 => Command::Read(Span::new(offset, length)),
        _ => Command::Write {
            offset,
            data: pattern(random.random(), length as usize),
            fua: random.random(),
        },
    }
}

/// Checks a command that has succeeded against the medium.
fn check(medium: &Medium, lane: u64, command: Command, read: Vec<u8>) {
    let (offset, data) = match command {
        Command::Read(span) => {
            assert_eq!(read.len() as u64, span.length);
            (span.offset, read)
        }
        Command::Write { .. } | Command::Clear(_) if lane == FAILED => panic!("it was to fail"),
        Command::Write { offset, data, .. } => (offset, data),
        Command::Clear(spans) => return assert!(medium.is_zero(spans[0])),
        _ => return,
    };
    let offset = if lane == SERVED {
        COPY + offset % LANE
    } else {
        offset
    };
    assert!(medium.peek(Span::new(offset, data.len() as u64)) == data);
}

fn exercise<R: Rig>(mut random: TestRng) {
    let sector_bytes = [512, 4096][random.random_range(0..2)];
    let medium = Medium::new(OURS.end(), sector_bytes, random.random());
    let mut rig = R::power_on(medium.clone(), FakeClock::default(), random.random());
    let mut gate = Lanes {
        medium: medium.clone(),
        holding: false,
    };
    let (mut flying, mut ours) = (BTreeMap::new(), None);
    let (mut guest_successes, mut own_successes) = (0, 0);
    for _ in 0..1_000_000 {
        if guest_successes >= 30 && own_successes >= 10 {
            return;
        }
        match random.random_range(0..1000) {
            0 => rig.reset(),
            1..100 => {
                let lane = random.random_range(0..LANES);
                flying.entry(lane).or_insert_with(|| {
                    let command = command(lane, sector_bytes.into(), &mut random);
                    rig.submit(lane, command.clone());
                    command
                });
            }
            100..120 if ours.is_none() && own_successes <= guest_successes => {
                let data = ours.insert(pattern(random.random(), OURS.length as usize));
                rig.mediator().buffer()[..data.len()].copy_from_slice(data);
                rig.mediator().start(DiskOp::Write(OURS));
            }
            120..300 if ours.is_some() => {
                if let Poll::Ready(result) = rig.mediator().poll() {
                    assert_eq!(result, Ok(()));
                    assert!(Some(medium.peek(OURS)) == ours.take());
                    own_successes += 1;
                }
            }
            300..550 => {
                gate.holding = random.random_ratio(1, 3);
                rig.mediator().release(&mut gate);
            }
            550..750 => rig.step_controller(),
            _ => {
                for done in rig.step_driver() {
                    let command = flying.remove(&done.id).expect("a command in flight");
                    if let Some(read) = done.result {
                        check(&medium, done.id, command, read);
                        guest_successes += 1;
                    }
                }
            }
        }
    }
    panic!("stuck after {guest_successes} of the guest's commands and {own_successes} of ours");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn ahci_keeps_every_command_apart(random in Just(()).prop_perturb(|(), random| random)) {
        exercise::<AhciRig>(random);
    }

    #[test]
    fn ide_keeps_every_command_apart(random in Just(()).prop_perturb(|(), random| random)) {
        exercise::<IdeRig>(random);
    }

    #[test]
    fn nvme_keeps_every_command_apart(random in Just(()).prop_perturb(|(), random| random)) {
        exercise::<NvmeRig>(random);
    }
}
