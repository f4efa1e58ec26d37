//! A driver between a hostile network and a card that may lie.

use std::collections::VecDeque;

use lostwax_hal::FRAME_OVERHEAD_BYTES;

use super::{MAC, Model};
use crate::{number, pattern};

/// Reads any bytes as a card, an MTU and a list of steps, and panics if the driver does wrong.
///
/// Until the card lies, the driver must return just the sound frames, in order. After that it must
/// still stay inside its buffers, and return from every call.
pub fn run(input: &[u8]) {
    let Some((&[model, low, high], steps)) = input.split_first_chunk() else {
        return;
    };
    let model = Model::ALL[usize::from(model) % Model::ALL.len()];
    let mtu = 1280 + number(&[low, high]) as usize % (model.driver().max_mtu - 1279);
    let longest = mtu + FRAME_OVERHEAD_BYTES;
    let card = model.card();
    let mut nic = model.start(&*card, mtu).expect("a working card");
    let mut buffer = vec![0; 2 * longest];
    let (mut expected, mut queued, mut honest) = (VecDeque::new(), VecDeque::new(), true);

    for (serial, &[step, ref operand @ ..]) in (0..).zip(steps.as_chunks::<9>().0) {
        let length = 60 + number(&operand[..2]) as usize % (2 * longest);
        let frame = || [&MAC[..], &pattern(serial, length - MAC.len())].concat();
        let repeats = 0..=operand[2] % 64;
        match step % 8 {
            0..=2 => {
                let (frame, damaged) = (frame(), step % 8 == 2);
                for _ in repeats {
                    if card.arrive(&frame, damaged) && !damaged && length <= longest {
                        expected.push_back(frame.clone());
                    }
                }
            }
            3 | 4 => repeats.for_each(|_| {
                let frame = nic.receive(&mut buffer).map(|length| &buffer[..length]);
                assert!(frame.is_none_or(|frame| frame.len() <= longest));
                assert!(!honest || frame == expected.pop_front().as_deref());
            }),
            5 => {
                let frame = frame();
                repeats.for_each(|_| nic.transmit(&frame));
                queued.push_back(frame);
            }
            6 => {
                for sent in card.send() {
                    let at = queued.iter().position(|frame| *frame == sent);
                    queued.drain(..at.expect("a frame of ours, in its turn"));
                    assert!(sent.len() <= longest);
                }
            }
            _ => {
                honest = false;
                card.lie(number(operand));
            }
        }
    }
    assert!(!card.may_interrupt());
    drop(nic);
    assert!(!card.is_running());
}
