//! Taking a running guest's disk controller from one machine to another.

mod nvme;
mod world;

use lostwax_mediators::state::StateError;
use lostwax_sim::resident::Board;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use world::World;

fn reason<T>(result: Result<T, StateError>) -> String {
    match result.err() {
        Some(StateError::Unmovable { reason, .. }) => reason,
        other => panic!("no refusal, but {other:?}"),
    }
}

/// Some moves are aborted after the state was saved, and some find the guest idle.
fn wander<B: Board>(seed: u64, streamed: bool) {
    let mut world = World::<B>::boot(seed, streamed, false);
    if streamed {
        world.disarm();
    }
    for _ in 0..4 {
        world.work(20);
        if world.random.u8(..4) == 0 {
            world.rest();
        }
        world.arm().unwrap();
        let mut spare = world.spare();
        let part = world.prepare(&mut spare);
        if world.random.u8(..3) != 0 {
            world.land(spare, &part);
        }
        world.instance.guest.work().is_idle = false;
        world.disarm();
    }
    world.work(20);
    world.audit();
}

fn survive<B: Board>(seed: u64, damage: &[(Index, u8)]) {
    let mut world = World::<B>::boot(seed, false, false);
    world.arm().unwrap();
    let mut spare = world.spare();
    let mut part = world.prepare(&mut spare);
    for (at, byte) in damage {
        *at.get_mut(&mut part.bytes) = *byte;
    }
    let contents = spare.disk.peek(world::WHOLE_DISK);
    spare
        .board
        .configure_like(&world.instance.guest.host().board);
    spare.board.set_strict(false);
    let (checked, restored) = (
        spare.mediator.check(&part),
        spare.blocking(|it| it.restore(&part)),
    );
    assert!(checked.is_ok() || checked == restored);
    assert!(spare.disk.peek(world::WHOLE_DISK) == contents);
    for _ in 0..restored.map_or(0, |()| 100) {
        spare.mediator.release(&mut world::Ledger::default());
        spare.mediator.withdraw();
        spare.board.work(&mut world.random);
    }
}

fn refuse_other_parts<B: Board>() {
    let mut world = World::<B>::boot(1, false, false);
    world.arm().unwrap();
    let mut spare = world.spare();
    let mut part = world.prepare(&mut spare);
    part.version += 1;
    let name = || part.name.clone();
    assert_eq!(spare.mediator.check(&part), Err(StateError::TooNew(name())));
    part.version -= 1;
    while part.bytes.pop().is_some() {
        assert_eq!(
            spare.mediator.restore(&part),
            Err(StateError::Damaged(name()))
        );
    }
}

fn restore_sample<B: Board>(name: &str) {
    let mut world = World::<B>::boot(1, false, false);
    world.arm().unwrap();
    let mut spare = world.spare();
    world.prepare(&mut spare);
    let source = &world.instance.guest.host().board;
    spare.board.configure_like(source);
    let sample = &crate::samples::parts(name)[0];
    assert_eq!(spare.blocking(|it| it.restore(sample)), Ok(()));
}

macro_rules! controllers {
    ($($name:ident: $board:ty, $company:literal;)*) => {$(
        mod $name {
            use super::*;

            proptest! {
                #![proptest_config(ProptestConfig::with_cases(32))]

                #[test]
                fn a_guest_notices_no_move(seed: u64, streamed: bool) {
                    wander::<$board>(seed, streamed);
                }

                #[test]
                fn a_damaged_state_harms_nothing(seed: u64, damage in vec(any::<(Index, u8)>(), 1..4)) {
                    survive::<$board>(seed, &damage);
                }
            }

            #[test]
            fn a_state_that_release_0_1_0_saved_is_restored() {
                restore_sample::<$board>(stringify!($name).trim_start_matches("on_"));
            }

            #[test]
            fn a_part_that_is_cut_short_or_too_new_is_refused() {
                refuse_other_parts::<$board>();
            }

            #[test]
            fn a_second_device_is_refused_and_the_guest_goes_on() {
                for seed in 0..8 {
                    let mut world = World::<$board>::boot(seed, false, true);
                    assert!(reason(world.arm()).contains($company));
                    world.work(20);
                    world.audit();
                }
            }
        }
    )*};
}

controllers! {
    on_ahci: lostwax_sim::ahci::hba::Hba, "an optical drive at port 0";
    on_ide: lostwax_sim::resident::Cable, "optical drive";
    on_nvme: lostwax_sim::nvme::controller::Controller, "second namespace";
}
