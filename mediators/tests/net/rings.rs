//! Frames in and out.

use lostwax_sim::net::hostile;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

#[test]
fn the_longest_frame_crosses_at_every_size_of_buffer_and_a_longer_one_does_not() {
    let edges = [2026, 2027, 4074, 4075, 8170, 8171];
    for model in Model::ALL {
        let mtus = [1280, 1500, 1501, 9000].into_iter().chain(edges);
        for mtu in mtus.filter(|&mtu| mtu <= model.driver().max_mtu) {
            let (card, mut nic) = started(model, mtu);
            assert_eq!(nic.mtu(), mtu);
            let longest = sized(mtu + OVERHEAD);
            for frame in [&sized(mtu + OVERHEAD + 1), &longest] {
                card.arrive(frame, false);
                nic.transmit(frame);
            }
            assert!(receive_all(&mut *nic) == [&longest[..]], "{model:?} {mtu}");
            assert!(card.send() == [longest], "{model:?} {mtu}");
        }
    }
}

#[test]
fn broadcasts_are_received() {
    on_every_card(|card, nic| {
        assert!(card.arrive(&[0xFF; 60], false));
        assert_eq!(receive_all(nic), [[0xFF; 60]]);
    });
}

#[test]
fn a_short_frame_is_padded_with_zeros_and_not_with_an_earlier_frame() {
    on_every_card(|card, nic| {
        for _ in 0..100 {
            nic.transmit(&[0xFF; 60]);
            card.send();
        }
        nic.transmit(&sized(42));
        assert_eq!(card.send(), [[sized(42), vec![0; 18]].concat()]);
    });
}

#[test]
fn both_rings_wrap() {
    on_every_card(|card, nic| {
        for first in (0..3 * nic.backlog()).step_by(7) {
            let frames: Vec<_> = (first..first + 7).map(frame).collect();
            for frame in &frames {
                assert!(card.arrive(frame, false));
                nic.transmit(frame);
            }
            assert_eq!(receive_all(nic), frames);
            assert_eq!(card.send(), frames);
        }
    });
}

#[test]
fn a_card_has_room_for_just_the_frames_that_it_would_not_drop() {
    on_every_card(|card, nic| {
        for _ in 0..2 {
            let fitted = (0..100).take_while(|&n| {
                let has_room = nic.has_room();
                nic.transmit(&frame(n));
                has_room
            });
            assert_eq!(fitted.count(), card.send().len());
        }
        assert!(nic.has_room());
        nic.stop();
        assert!(!nic.has_room());
    });
}

#[test]
fn a_full_transmit_ring_drops_new_frames_and_recovers() {
    let frames: Vec<_> = (0..100).map(frame).collect();
    on_every_card(|card, nic| {
        for _ in 0..2 {
            frames.iter().for_each(|frame| nic.transmit(frame));
            let sent = card.send();
            assert!((31..frames.len()).contains(&sent.len()));
            assert_eq!(sent, frames[..sent.len()]);
        }
    });
}

#[test]
fn bad_frames_are_dropped_and_their_buffers_used_again() {
    on_every_card(|card, nic| {
        for n in 0..nic.backlog() {
            assert!(card.arrive(&frame(0), true));
            assert!(card.arrive(&frame(n), false));
            assert_eq!(receive_all(nic), [frame(n)]);
        }
    });
}

#[test]
fn no_piece_of_a_frame_that_spills_over_several_buffers_is_taken_for_a_frame() {
    for model in [Model::E1000, Model::Rtl8139] {
        let (card, mut nic) = started(model, 1600);
        assert!(card.arrive(&sized(4000), false) && card.arrive(&frame(0), false));
        assert_eq!(receive_all(&mut *nic), [frame(0)]);
    }
}

#[test]
fn a_frame_that_does_not_fit_the_caller_is_dropped() {
    on_every_card(|card, nic| {
        assert!(card.arrive(&sized(101), false) && card.arrive(&sized(100), false));
        assert_eq!(nic.receive(&mut [0; 100]), Some(100));
    });
}

#[test]
fn the_promised_backlog_fits_however_many_frames_came_before() {
    on_every_card(|card, nic| {
        assert!(nic.backlog() * nic.mtu() > 72 << 10, "less than one fetch");
        for before in 0..33 {
            let count = [before, nic.backlog()].map(|count| {
                (0..count).for_each(|_| assert!(card.arrive(&MAC, false)));
                receive_all(nic).len()
            });
            assert_eq!(count, [before, nic.backlog()]);
        }
    });
}

#[test]
fn an_overrun_loses_only_the_frames_that_did_not_fit() {
    on_every_card(|card, nic| {
        for _ in 0..2 {
            let frames = (0..1100).map(frame);
            let taken: Vec<_> = frames.filter(|frame| card.arrive(frame, false)).collect();
            assert!((nic.backlog()..1100).contains(&taken.len()));
            assert!(receive_all(nic) == taken);
        }
    });
}

#[test]
fn a_length_past_the_end_of_its_buffer_is_not_followed() {
    for (model, status) in [
        (Model::E1000, 0b11 << 32 | 0xFFFF),
        (Model::Igb, 0xFFFF << 32 | 0b11),
        (Model::Rtl8139, 0b11 << 28 | 0x1FFF),
        (Model::Rtl8139, 0b11 << 28 | 3),
    ] {
        let (card, mut nic) = started(model, 1500);
        for n in 0..2 * nic.backlog() {
            card.lie(status);
            assert!(card.arrive(&frame(n), false));
            assert_eq!(receive_all(&mut *nic), [frame(n)]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn no_traffic_and_no_lie_breaks_a_driver(input in vec(any::<u8>(), 0..600)) {
        hostile::run(&input);
    }
}
