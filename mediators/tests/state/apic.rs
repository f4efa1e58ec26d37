//! The local APIC, in both of its modes.

use lostwax_mediators::state::apic;
use lostwax_sim::board::apic::Apic;

use super::*;

fn moved(source: &Apic, is_x2apic: bool) -> Apic {
    let part = apic::save("APIC 0".into(), source, is_x2apic).unwrap();
    let destination = Apic::new(is_x2apic);
    // The firmware left its timer running, and its interrupt unfinished.
    destination.write(0x380, 5555);
    destination.serve(0x20);
    apic::restore(&part, &destination, is_x2apic).unwrap();
    assert!(apic::is_quiet(&destination));
    destination
}

#[test]
fn settings_and_pending_edges_move_and_pending_levels_do_not() {
    #[rustfmt::skip]
    let common = [
        (0xF0, 0x1FF), (0x80, 0x10), (0x320, 0x2_00EC), (0x330, 0xFA), (0x360, 0x400),
        (0x370, 0xFE), (0x3E0, 3), (0x380, 62_500),
    ];
    let addressing = [(0xE0, u32::MAX), (0xD0, 2 << 24), (0x310, 1 << 24)];
    for (is_x2apic, own) in [(false, &addressing[..]), (true, &[])] {
        let (source, settings) = (Apic::new(is_x2apic), [&common, own].concat());
        settings
            .iter()
            .for_each(|&(at, value)| source.write(at, value));
        for (vector, is_level) in [(0x21, false), (0x22, true), (0xFD, false)] {
            source.request(vector, is_level);
        }
        let destination = moved(&source, is_x2apic);
        for (at, value) in settings {
            assert_eq!(destination.read(at), value, "{at:#x}");
        }
        assert_eq!(destination.requested(), [0x21, 0xFD]);
    }
}

#[test]
fn a_one_shot_timer_fires_at_once_if_it_was_set() {
    for (count, then) in [(1_000_000, 1), (0, 0)] {
        let source = Apic::new(false);
        source.write(0x380, count);
        let destination = moved(&source, false);
        assert_eq!([0x380, 0xF0].map(|at| destination.read(at)), [then, 0xFF]);
    }
}

#[test]
fn an_interrupt_in_service_cannot_be_saved() {
    let source = Apic::new(false);
    source.serve(0xEC);
    assert!(!apic::is_quiet(&source));
    assert_eq!(
        refusal(apic::save("APIC 1".into(), &source, false)),
        "APIC 1 cannot move, since an interrupt is in service"
    );
}

#[test]
fn a_reset_leaves_it_as_an_init_does() {
    for is_x2apic in [false, true] {
        let used = Apic::new(is_x2apic);
        for (at, value) in [(0xF0, 0x1FF), (0x80, 0x10), (0x320, 0x2_00EC), (0x380, 500)] {
            used.write(at, value);
        }
        used.serve(0xEC);
        apic::reset(&used, is_x2apic);
        let found = [0xF0, 0x80, 0x320, 0x380].map(|at| used.read(at));
        assert_eq!(found, [0xFF, 0, 0x1_0000, 0]);
        assert!(apic::is_quiet(&used));
    }
}
