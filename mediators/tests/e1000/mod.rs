//! The e1000 and e1000e driver.

use std::iter;

use lostwax_hal::{Nic, Registers, Window};
use lostwax_mediators::PciId;
use lostwax_mediators::net::{self, Driver, NicError};

use lostwax_sim::clock::FakeClock;
use lostwax_sim::function::Function;
use lostwax_sim::net::e1000::*;
use lostwax_sim::pattern;

const MAX_FRAME_BYTES: usize = 1518;

fn driver_for(vendor: u16, device: u16) -> Option<Driver<Function, FakeClock>> {
    net::driver_for(PciId {
        vendor,
        device,
        class: 0x02,
        subclass: 0,
        interface: 0,
    })
}

fn start(card: &Card) -> Result<Box<dyn Nic>, NicError> {
    (driver_for(0x8086, 0x100E).unwrap().start)(&function(card), FakeClock::default(), 1500)
}

fn function(card: &Card) -> Function {
    Function::default().with(Window::Bar(0), card.clone())
}

fn started() -> (Card, Box<dyn Nic>) {
    let card = Card::new();
    let nic = start(&card).unwrap();
    (card, nic)
}

/// A frame for our address that is like no other `n`'s.
fn frame(n: usize) -> Vec<u8> {
    [&MAC[..], &n.to_le_bytes(), &pattern(n as u64, 46 + n % 50)].concat()
}

fn sized(bytes: usize) -> Vec<u8> {
    [&MAC[..], &pattern(0, bytes - MAC.len())].concat()
}

fn receive(nic: &mut dyn Nic) -> Option<Vec<u8>> {
    let mut buffer = [0; MAX_FRAME_BYTES];
    let length = nic.receive(&mut buffer)?;
    Some(buffer[..length].to_vec())
}

fn receive_all(nic: &mut dyn Nic) -> Vec<Vec<u8>> {
    iter::from_fn(|| receive(nic)).collect()
}

fn is_quiet(card: &Card) -> bool {
    [RCTL, TCTL, IMS].map(|register| card.read(register)) == [0; 3]
}

#[test]
fn only_the_two_known_cards_have_a_driver() {
    assert!(driver_for(0x8086, 0x100E).is_some());
    assert!(driver_for(0x8086, 0x10D3).is_some());
    assert!(driver_for(0x8086, 0x10C9).is_none());
    assert!(driver_for(0x10EC, 0x100E).is_none());
}

#[test]
fn reading_the_address_leaves_the_card_alone() {
    let card = Card::new();
    let before = card.snapshot();
    assert_eq!(
        (driver_for(0x8086, 0x10D3).unwrap().mac)(&function(&card)),
        Some(MAC)
    );
    assert_eq!(card.snapshot(), before);
}

#[test]
fn start_takes_over_a_running_card_and_turns_its_interrupts_off() {
    let (card, mut nic) = started();
    assert_eq!(nic.mac(), MAC);
    assert_eq!(card.read(IMS), 0);
    assert_eq!(card.read(CTRL) & CTRL_SLU, CTRL_SLU);
    assert_eq!(receive(&mut *nic), None);
    assert!(card.send().is_empty());
}

#[test]
fn a_card_that_stays_in_reset_is_an_error_and_is_left_quiet() {
    let card = Card::new();
    card.wedged.set(true);
    assert_eq!(start(&card).err(), Some(NicError::ResetTimeout));
    assert!(is_quiet(&card));
}

#[test]
fn our_own_frames_and_broadcasts_are_received() {
    let (card, mut nic) = started();
    let frames = [sized(MAX_FRAME_BYTES), vec![0xFF; 60]];
    assert!(frames.iter().all(|frame| card.arrive(frame)));
    assert_eq!(receive_all(&mut *nic), frames);
}

#[test]
fn both_rings_wrap() {
    let (card, mut nic) = started();
    for first in (0..3 * nic.backlog()).step_by(7) {
        let frames: Vec<_> = (first..first + 7).map(frame).collect();
        for frame in &frames {
            assert!(card.arrive(frame));
            nic.transmit(frame);
        }
        assert_eq!(receive_all(&mut *nic), frames);
        assert_eq!(card.send(), frames);
    }
}

#[test]
fn a_full_transmit_ring_drops_new_frames_and_recovers() {
    let (card, mut nic) = started();
    let frames: Vec<_> = (0..1000).map(frame).collect();
    for _ in 0..2 {
        frames.iter().for_each(|frame| nic.transmit(frame));
        let sent = card.send();
        assert!((32..frames.len()).contains(&sent.len()));
        assert_eq!(sent, frames[..sent.len()]);
    }
}

#[test]
fn a_frame_that_is_too_long_is_not_sent() {
    let (card, mut nic) = started();
    nic.transmit(&sized(MAX_FRAME_BYTES + 1));
    nic.transmit(&sized(MAX_FRAME_BYTES));
    assert_eq!(card.send(), [sized(MAX_FRAME_BYTES)]);
}

#[test]
fn bad_frames_are_dropped_and_their_buffers_used_again() {
    let (card, mut nic) = started();
    let crc_error = 1;
    for n in 0..nic.backlog() {
        assert!(card.arrive_with(&frame(0), STATUS_DD | STATUS_EOP, crc_error));
        assert!(card.arrive(&sized(MAX_FRAME_BYTES + 4)));
        assert!(card.arrive(&frame(n)));
        assert!(card.arrive_with(&frame(0), STATUS_DD, 0));
        assert_eq!(receive_all(&mut *nic), [frame(n)]);
    }
}

#[test]
fn the_promised_backlog_fits_however_many_frames_came_before() {
    for before in 0..70 {
        let (card, mut nic) = started();
        for count in [before, nic.backlog()] {
            let arrived = (0..count).filter(|_| card.arrive(&MAC)).count();
            assert_eq!(arrived, count, "after {before} frames");
            assert_eq!(receive_all(&mut *nic).len(), count);
        }
    }
}

#[test]
fn an_overrun_loses_only_the_frames_that_did_not_fit() {
    let (card, mut nic) = started();
    for _ in 0..2 {
        let taken: Vec<_> = (0..5000).map(frame).filter(|f| card.arrive(f)).collect();
        assert!((nic.backlog()..5000).contains(&taken.len()));
        assert!(receive_all(&mut *nic) == taken);
    }
}

#[test]
fn stop_ends_all_dma_even_if_the_reset_hangs() {
    for wedged in [false, true] {
        let (card, mut nic) = started();
        card.wedged.set(wedged);
        nic.transmit(&frame(0));
        nic.stop();
        assert!(is_quiet(&card));
        assert!(!card.arrive(&frame(1)));
        assert!(card.send().is_empty());
    }
}

#[test]
fn a_dropped_driver_leaves_no_dma_into_its_freed_rings() {
    let (card, nic) = started();
    drop(nic);
    assert!(is_quiet(&card));
}
