//! What only NVMe needs: the watch, and positions that cannot be read.

use lostwax_hal::GuestPhys;
use lostwax_mediators::storage::Watched;
use lostwax_sim::clock::FakeClock;
use lostwax_sim::nvme::controller::{Controller, register};
use lostwax_sim::nvme::queue::Queue;
use lostwax_sim::nvme::spec::*;
use lostwax_sim::resident::Host;
use proptest::prelude::*;

use super::reason;
use super::world::World;

type Nvme = World<Controller>;

const ADMIN_PAGE: Watched = Watched::Memory(GuestPhys(0));

fn board(world: &Nvme) -> Controller {
    world.instance.guest.host().board.clone()
}

fn reset(world: &mut Nvme) {
    world.instance.guest.work().wants_reset = true;
    world.until(|world| !world.instance.guest.work().wants_reset);
    world.work(10);
}

fn move_away(world: &mut Nvme) {
    let mut spare = world.spare();
    let part = world.prepare(&mut spare);
    world.land(spare, &part);
    world.work(20);
}

fn enable(host: &mut Host<Controller>) -> Queue {
    let admin = Queue::new(0, 32, 32);
    let writes = [(CC, 0)].into_iter().chain(admin.placement());
    for (offset, value) in writes.chain([(CC, CC_SIZES | CC_EN)]) {
        host.write(register(offset), value).unwrap();
        host.board.settle();
    }
    admin
}

/// Why a controller cannot move whose driver has given it these commands.
fn refusal_after(entries: &[Entry]) -> String {
    // This model has three queue pairs.
    let clock = FakeClock::default();
    let hosts = (0..).map(|model| Host::<Controller>::new(&clock, model, false));
    let mut host = { hosts }.find(|it| it.board.model.queues == 3).unwrap();
    host.mediator.os_started();
    enable(&mut host);
    let allocate = Entry::admin(SET_FEATURES, &[NUMBER_OF_QUEUES, 0x2_0002]);
    for (index, entry) in (0..).zip([allocate].iter().chain(entries)) {
        for (at, word) in (64 * index..).step_by(8).zip(entry.bytes().as_chunks().0) {
            host.poke(at, u64::from_le_bytes(*word));
        }
        let doorbell = host.board.submission_doorbell(0);
        host.write(doorbell, index as u32 + 1).unwrap();
        host.board.settle();
    }
    assert!((0..10_000).any(|_| host.mediator.can_rearm()));
    reason(host.mediator.rearm())
}

#[test]
fn only_an_admin_queue_of_the_os_is_watched_and_only_while_it_runs() {
    let mut host = Host::<Controller>::new(&FakeClock::default(), 0, false);
    enable(&mut host);
    host.mediator.os_started();
    assert_eq!(host.mediator.watched(), [Watched::Registers]);
    assert!(host.mediator.can_rearm());
    assert!(reason(host.mediator.rearm()).contains("in our sight"));
    for end in [0, CC_SIZES | CC_EN | CC_SHN] {
        enable(&mut host);
        assert_eq!(host.mediator.watched(), [Watched::Registers, ADMIN_PAGE]);
        host.write(register(CC), end).unwrap();
        assert_eq!(host.mediator.watched(), [Watched::Registers]);
    }
}

#[test]
fn io_costs_no_exits_while_the_mediator_sleeps() {
    let mut world = Nvme::boot(0, false, false);
    let exits = world.instance.guest.host().exits;
    world.work(200);
    assert_eq!(world.instance.guest.host().exits, exits);
}

#[test]
fn a_lost_watch_is_cured_by_the_guests_next_reset() {
    let mut world = Nvme::boot(0, false, false);
    world.with(|it| it.lose_watch());
    assert_eq!(world.with(|it| it.watched()), [Watched::Registers]);
    assert!(reason(world.arm()).contains("reset it in the guest"));
    reset(&mut world);
    world.arm().unwrap();
    move_away(&mut world);
    world.audit();
}

#[test]
fn what_cannot_move_is_named() {
    let [completions, submissions] = Queue::new(1, 8, 16).creation(None);
    let cases: [(&[Entry], _); 5] = [
        (&[Entry::admin(DOORBELL_BUFFER, &[])], "doorbells in memory"),
        (&Queue::new(3, 8, 8).creation(None), "no queue pair free"),
        (&[completions, submissions], "pairs of one id and size"),
        (&[completions], "pairs of one id and size"),
        (&[Entry::admin(FORMAT, &[])], "changed its namespaces"),
    ];
    for (entries, cause) in cases {
        let reason = refusal_after(entries);
        assert!(reason.contains(cause), "{reason}");
    }
}

#[test]
fn features_and_the_event_request_move_along() {
    let mut world = Nvme::boot(0, false, false);
    world.arm().unwrap();
    move_away(&mut world);
    let board = board(&world);
    let was_run = |opcode, arguments: [u32; 2]| {
        let is_it = |entry: Entry| entry.opcode() == opcode && entry.0[10..12] == arguments;
        (board.take_log().into_iter()).any(|(queue, entry)| queue == 0 && is_it(entry))
    };
    assert!(was_run(SET_FEATURES, [ARBITRATION, 5]));
    board.raise_event();
    world.work(20);
    assert!(was_run(ASYNC_EVENT, [0, 0]));
}

#[test]
fn a_command_that_outlasts_the_wait_for_it_stops_the_move() {
    let mut world = Nvme::boot(0, false, false);
    world.rest();
    world.until(|world| world.blocking(|it| it.can_rearm()));
    board(&world).stall_io(true);
    world.instance.guest.work().is_idle = false;
    world.until(|world| world.instance.guest.work().busy() != 0);
    world.instance.guest.work().is_idle = true;
    (0..100).for_each(|_| world.tick());
    world.arm().unwrap();
    world.until(|world| world.with(|it| it.is_available()));
    board(&world).stall_io(false);
    world.rest();
    world.quieten();
    assert!(reason(world.blocking(|it| it.save())).contains("took seconds"));
    world.instance.guest.work().is_idle = false;
    world.disarm();
    world.work(20);
    world.audit();
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn commands_in_flight_at_the_waking_are_waited_for(seed: u64, ticks in 0..500) {
        let mut world = Nvme::boot(seed, false, false);
        world.rest();
        world.until(|world| world.blocking(|it| it.can_rearm()));
        board(&world).stall_io(true);
        world.instance.guest.work().is_idle = false;
        world.until(|world| world.instance.guest.work().busy().count_ones() > 1);
        world.instance.guest.work().is_idle = world.random.bool();
        world.arm().unwrap();
        for _ in 0..ticks {
            world.tick();
            prop_assert!(!world.with(|it| it.is_available() || it.is_drained()));
        }
        board(&world).stall_io(false);
        world.instance.guest.work().is_idle = false;
        move_away(&mut world);
        world.audit();
    }

    #[test]
    fn resets_and_events_are_followed_asleep_and_awake(seed: u64) {
        let mut world = Nvme::boot(seed, false, false);
        for _ in 0..3 {
            for is_awake in [false, true] {
                if is_awake {
                    world.arm().unwrap();
                }
                if world.random.bool() {
                    reset(&mut world);
                }
                for _ in 0..world.random.usize(..40) {
                    board(&world).raise_event();
                    world.work(2);
                }
                world.work(50);
            }
            move_away(&mut world);
            world.disarm();
        }
        world.audit();
    }
}
