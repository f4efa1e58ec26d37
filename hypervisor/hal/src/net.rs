//! The management network, as frames and as datagrams.

use core::time::Duration;

/// The longest Ethernet frame, without its check sequence.
pub const MAX_FRAME_BYTES: usize = 1514;

/// A polled Ethernet card that belongs to us alone.
pub trait Nic {
    fn mac(&self) -> [u8; 6];

    /// How many frames the card can hold between two polls.
    fn backlog(&self) -> usize;

    /// Sends a frame, or drops it if the card is behind.
    fn transmit(&mut self, frame: &[u8]);

    /// Takes the next frame, and returns its length.
    fn receive(&mut self, into: &mut [u8; MAX_FRAME_BYTES]) -> Option<usize>;

    /// Ends all DMA and leaves the card as after a reset.
    fn stop(&mut self);
}

/// Unreliable datagrams to and from one peer.
pub trait Datagrams {
    /// The longest payload.
    fn payload_bytes(&self) -> usize;

    /// How many datagrams can wait between two polls.
    fn backlog(&self) -> usize;

    fn send(&mut self, now: Duration, payload: &[u8]);

    /// Takes the next datagram, and returns its length.
    fn receive(&mut self, now: Duration, into: &mut [u8]) -> Option<usize>;
}
