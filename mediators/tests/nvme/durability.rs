//! The write cache and shutdowns.

use lostwax_sim::medium::Survivors;

use super::*;

fn write(lba: u64, durable: bool) -> Access {
    let span = sectors(lba, 1);
    Access::Write { span, durable }
}

fn set_cache(on: bool) -> Entry {
    Entry::admin(SET_FEATURES, &[VOLATILE_WRITE_CACHE, on.into()])
}

#[test]
fn turning_the_cache_off_is_a_flush_and_makes_even_held_writes_durable() {
    let mut bench = booted();
    bench.submit(1, [sector(WRITE, 1)]);
    bench.submit(
        0,
        [set_cache(false), Entry::admin(GET_LOG_PAGE, &[]).with_id(1)],
    );
    assert_eq!(bench.controller.take_log(), []);
    let asked = [write(1, false), Access::Flush, write(1, true)];
    assert_eq!(questions(&mut bench), asked);

    bench.decide(Verdict::Pass);
    assert_eq!(bench.answers(0).len(), 2);
    assert_eq!(bench.answer(1, 1), Ok(0));
    assert!(!bench.root.is_caching());
    assert_eq!(access_of(&mut bench, sector(WRITE, 2)), [write(2, true)]);
    assert_eq!(bench.ask(set_cache(true)), Ok(0));
    assert_eq!(access_of(&mut bench, sector(WRITE, 3)), [write(3, false)]);
}

#[test]
fn the_cache_stays_on_if_the_gate_fails_the_flush() {
    let mut bench = booted();
    bench.submit(0, [set_cache(false)]);
    bench.decide(Verdict::Fail);
    assert!(bench.answer(0, 0).is_err() && bench.root.is_caching());
}

#[test]
fn with_no_cache_every_write_is_durable_whatever_the_guest_sets() {
    let model = Model {
        write_cache: false,
        ..Model::default()
    };
    let mut bench = booted_with(model, 512);
    assert!(bench.ask(set_cache(true)).is_err());
    assert_eq!(access_of(&mut bench, sector(WRITE, 1)), [write(1, true)]);
}

#[test]
fn the_setting_is_read_again_after_a_reset() {
    let mut bench = booted();
    bench.disable();
    bench.root.set_caching(false).unwrap();
    bench.boot();
    assert_eq!(access_of(&mut bench, sector(WRITE, 1)), [write(1, true)]);
}

fn await_shutdown(bench: &mut Bench) {
    bench.decide(Verdict::Pass);
    bench.until(|bench| (bench.read(CSTS) & SHST == SHST_COMPLETE).then_some(()));
}

#[test]
fn a_shutdown_waits_for_the_gate_which_may_use_the_disk_meanwhile() {
    for is_enabled in [true, false] {
        let mut bench = booted();
        if !is_enabled {
            bench.disable();
        }
        let config = CC_SIZES | CC_SHN | u32::from(is_enabled);
        bench.write(CC, config);
        bench.turn();
        assert_eq!(questions(&mut bench), [Access::Flush]);
        let data = begin_write(&mut bench);
        assert_eq!(bench.finish(), Ok(()));
        assert_eq!(bench.read(CSTS), SHST_OCCURRING | u32::from(is_enabled));
        assert_eq!(bench.read(CC), config);

        await_shutdown(&mut bench);
        assert_eq!(bench.root.after_power_cut(Survivors::None).peek(OURS), data);
        assert_eq!(bench.controller.take_interrupts(), []);
    }
}

#[test]
fn nothing_reaches_a_controller_that_is_shutting_down() {
    let mut bench = booted();
    bench.submit(1, [sector(WRITE, 1)]);
    bench.write(CC, CC_SIZES | CC_EN | CC_SHN);
    bench.turn();
    assert_eq!(bench.gate.held.len(), 1);
    await_shutdown(&mut bench);

    let data = begin_write(&mut bench);
    pass_seconds(&bench, 100);
    bench.turn();
    assert!(bench.mediator.poll().is_pending() && !bench.mediator.is_available());
    assert!(bench.controller.take_log().is_empty() && bench.gate.held.is_empty());

    bench.disable();
    bench.boot();
    assert_eq!(bench.finish(), Ok(()));
    assert_eq!(bench.root.peek(OURS), data);
}

#[test]
fn a_shutdown_that_the_gate_fails_is_reported_and_asked_about_again() {
    let mut bench = booted();
    bench.write(CC, CC_SIZES | CC_EN | CC_SHN);
    bench.turn();
    bench.decide(Verdict::Fail);
    bench.turn();
    assert_eq!(bench.read(CSTS), CSTS_RDY | CSTS_CFS | SHST_OCCURRING);
    assert_eq!(bench.controller.read(CC) & CC_SHN, 0);

    await_shutdown(&mut bench);
    assert_eq!(bench.read(CSTS), CSTS_RDY | CSTS_CFS | SHST_COMPLETE);
    bench.disable();
}
