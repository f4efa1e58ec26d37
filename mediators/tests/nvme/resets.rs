//! Resets of every kind, and a controller that is off or dead.

use std::task::Poll;

use lostwax_hal::DiskError;
use lostwax_mediators::storage::Busy;
use lostwax_sim::nvme::pci::Setting;

use super::*;

#[test]
fn a_reset_of_either_kind_cancels_all_that_is_held() {
    let function_reset = |bench: &mut Bench| bench.configure(Setting::FunctionReset);
    for reset in [Bench::disable, function_reset] {
        let mut bench = booted();
        bench.submit(1, [sector(WRITE, 1), sector(READ, 2)]);
        bench.submit(0, [Entry::admin(SET_FEATURES, &[VOLATILE_WRITE_CACHE])]);
        bench.write(CC, CC_SIZES | CC_EN | CC_SHN);
        reset(&mut bench);
        bench.turn();
        assert!(bench.gate.held.is_empty());
        assert_eq!(bench.read(CC), 0);

        bench.boot();
        bench.turn();
        assert!(bench.gate.held.is_empty() && bench.root.is_caching());
        assert_eq!(access_of(&mut bench, sector(READ, 3)).len(), 1);
    }
}

#[test]
fn our_operation_survives_a_reset_at_any_point_and_never_lands_late() {
    for seed in 0..32 {
        let model = Model {
            mdts: 2,
            seed,
            ..Model::default()
        };
        let mut bench = booted_with(model, 512);
        let data = begin_write(&mut bench);
        (0..seed % 13).for_each(|_| _ = bench.controller.step());
        bench.disable();
        bench.boot();
        assert_eq!(bench.finish(), Ok(()));
        assert_eq!(bench.root.peek(OURS), data);
        assert!(!bench.controller.step());
    }
}

#[test]
fn a_command_that_hangs_fails_only_after_a_reset_which_the_guest_then_sees() {
    let mut bench = booted();
    begin_write(&mut bench);
    pass_seconds(&bench, 31);
    assert!(bench.mediator.poll().is_pending() && bench.mediator.poll().is_pending());
    bench.controller.settle();
    assert_eq!(bench.mediator.poll(), Poll::Ready(Err(DiskError::Timeout)));
    assert_eq!(bench.read(CSTS), CSTS_CFS);

    bench.disable();
    bench.boot();
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
}

#[test]
fn an_operation_on_a_dead_controller_ends() {
    let mut bench = Bench::new(Model::default(), 512);
    for _ in 0..2 {
        bench.mediator.start(DiskOp::Flush);
        let mut polls = (0..60).map(|_| {
            pass_seconds(&bench, 1);
            bench.mediator.poll()
        });
        let ended = polls.find(Poll::is_ready);
        assert_eq!(ended, Some(Poll::Ready(Err(DiskError::Timeout))));
    }
}

#[test]
fn a_controller_that_does_not_stop_keeps_our_operation_but_lets_the_guest_reset_it() {
    let mut bench = Bench::new(Model::default(), 512);
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    begin_write(&mut bench);
    for _ in 0..3 {
        pass_seconds(&bench, 31);
        assert!(bench.mediator.poll().is_pending());
    }
    let reset = Setting::FunctionReset;
    assert_eq!(
        bench.controller.configure(&mut *bench.mediator, reset),
        Ok(())
    );
    assert_eq!(bench.mediator.poll(), Poll::Ready(Err(DiskError::Timeout)));
}

#[test]
fn we_use_a_controller_that_the_guest_leaves_off_and_give_it_back() {
    let mut bench = booted();
    bench.disable();
    assert!(!bench.mediator.is_available());
    pass_seconds(&bench, 3);
    assert!(bench.mediator.is_available());
    assert_eq!(bench.run(DiskOp::Flush), Ok(()));
    assert_eq!(bench.read(CSTS), 0);

    // The admin queue's registers outlast a reset, so a driver need not write them again.
    bench.write(CC, CC_SIZES | CC_EN);
    bench.until(|bench| (bench.read(CSTS) == CSTS_RDY).then_some(()));
    assert_eq!(bench.controller.read(ACQ), PAGE as u32);
    assert_eq!(bench.controller.take_interrupts(), []);
}

#[test]
fn the_controller_leaves_the_bus_only_between_our_commands() {
    let mut bench = booted();
    begin_write(&mut bench);
    assert_eq!(bench.mediator.guest_configures(false), Err(Busy));
    bench.configure(Setting::BusMaster(false));
    assert_eq!(bench.finish(), Ok(()));

    begin_write(&mut bench);
    bench.submit(1, [sector(READ, 1)]);
    pass_seconds(&bench, 100);
    assert!(bench.mediator.poll().is_pending() && !bench.mediator.is_available());
    assert!(bench.gate.held.is_empty());

    bench.configure(Setting::BusMaster(true));
    assert_eq!(bench.finish(), Ok(()));
    bench.decide(Verdict::Pass);
    assert_eq!(bench.answer(1, 1), Ok(0));
}
