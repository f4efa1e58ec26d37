//! Counters go on as if the instance had never stopped.

use lostwax_sim::board::HPET;

use super::*;

const COUNTER: usize = 0xF0;
const TICKS_A_MILLISECOND: u32 = 100_000;

fn hpet(machine: &Machine) -> impl Registers {
    machine.mapped(HPET..HPET + 0x400)
}

/// How often each timer has fired, after this much longer.
fn fired(machine: &Machine, milliseconds: u64) -> [usize; 3] {
    machine.time.advance(Duration::from_millis(milliseconds));
    hpet(machine).read(COUNTER);
    machine.hardware().hpet.timers.map(|timer| timer.fired)
}

#[test]
fn the_hpet_counts_the_pause_unless_it_was_halted() {
    let source = machine(Model::E1000);
    hpet(&source).write(COUNTER, 0xFFFF_0000);
    assert_eq!(hpet(&moved(&source)).read(COUNTER), 0xFFFF_0000);
    hpet(&source).write(0x10, 3);
    let destination = moved(&source);
    let count = |machine| {
        u64::from(hpet(machine).read(COUNTER + 4)) << 32 | u64::from(hpet(machine).read(COUNTER))
    };
    assert!(count(&source).abs_diff(count(&destination)) < 1000);
    assert_eq!(hpet(&destination).read(0x10), 3);
}

#[test]
fn a_comparator_that_the_pause_overtook_fires_soon_and_a_later_one_on_time() {
    let source = machine(Model::E1000);
    let destination = spare_for(&source);
    for (timer, milliseconds) in [(0x100, 50), (0x120, 1000)] {
        hpet(&source).write(timer, 0x104);
        hpet(&source).write(timer + 8, milliseconds * TICKS_A_MILLISECOND);
    }
    hpet(&source).write(0x10, 1);
    land(&save(&mut source.devices(), &source).unwrap(), &destination);
    assert_eq!(fired(&destination, 10), [1, 0, 0]);
    assert_eq!(hpet(&destination).read(0x128), 1000 * TICKS_A_MILLISECOND);
    assert_eq!(fired(&destination, 1000), [1, 1, 0]);
}

fn ticking(milliseconds: u32) -> Machine {
    let source = machine(Model::E1000);
    hpet(&source).write(0x100, 0x14C);
    hpet(&source).write(0x108, milliseconds * TICKS_A_MILLISECOND);
    hpet(&source).write(0x10, 1);
    source
}

#[test]
fn a_period_that_cannot_be_read_is_measured() {
    let destination = moved(&ticking(4));
    let before = fired(&destination, 0)[0];
    assert_eq!(fired(&destination, 400)[0] - before, 100);
}

#[test]
fn a_period_that_is_too_long_to_measure_is_refused() {
    let source = ticking(1000);
    let refusal = refusal(save(&mut source.devices(), &source));
    assert!(refusal.starts_with("the HPET cannot move"), "{refusal}");
}

#[test]
fn the_pm_timers_offset_keeps_it_in_step_over_two_moves() {
    let first = machine(Model::E1000);
    let read = |machine: &Machine| machine.ports(0x608..0x60C).read(0);
    let (mut at, mut offset) = (first.clone(), None);
    for _ in 0..2 {
        let (mut devices, next) = (at.devices(), spare_for(&at));
        offset.inspect(|&offset| devices.set_pm_timer_offset(offset));
        let landed = land(&save(&mut devices, &at).unwrap(), &next);
        let (port, added) = landed.pm_timer_offset().unwrap();
        assert_eq!(port, 0x608);
        assert!(((read(&next) + added) & 0xFF_FFFF).abs_diff(read(&first)) < 20);
        (at, offset) = (next, Some(added));
    }
}
