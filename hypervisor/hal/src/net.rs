//! The management network, as frames, as datagrams and as a connection.

use core::net::SocketAddrV4;
use core::time::Duration;

/// What an Ethernet header and an 802.1Q tag add to a packet.
pub const FRAME_OVERHEAD_BYTES: usize = 18;

/// The multicast addresses that a card takes at one time.
pub type GroupAddresses = [[u8; 6]; 2];

/// A polled Ethernet card that belongs to us alone.
pub trait Nic {
    fn mac(&self) -> [u8; 6];

    /// The longest packet. A frame is up to [`FRAME_OVERHEAD_BYTES`] longer, and has no check
    /// sequence. The card neither adds, strips nor filters tags.
    fn mtu(&self) -> usize;

    /// How many frames the card can hold between two polls.
    fn backlog(&self) -> usize;

    /// Sends a frame, or drops it if the card is behind.
    fn transmit(&mut self, frame: &[u8]);

    /// Whether a frame that was sent now would not be dropped.
    fn has_room(&mut self) -> bool {
        true
    }

    /// Takes the next frame that is sound and fits, and returns its length.
    fn receive(&mut self, into: &mut [u8]) -> Option<usize>;

    /// Takes the frames for these multicast addresses, one for a group and one for its queries, in
    /// the place of the last. A card starts with none. One that cannot filter lets more through.
    fn accept_groups(&mut self, _addresses: Option<GroupAddresses>) {}

    /// Ends all DMA and leaves the card as after a reset.
    fn stop(&mut self);
}

/// Unreliable datagrams to and from one peer at a time.
pub trait Datagrams {
    /// The longest payload.
    fn payload_bytes(&self) -> usize;

    /// How many datagrams can wait between two polls.
    fn backlog(&self) -> usize;

    /// How many peers there are to choose from.
    fn peers(&self) -> usize {
        1
    }

    /// From now on, sends to this one of the [`peers`](Self::peers), and takes no answer to what
    /// was sent to another.
    fn turn_to(&mut self, _peer: usize) {}

    /// Whether it can [`listen`](Self::listen).
    fn has_multicast(&self) -> bool {
        false
    }

    /// From now on, also receives what is sent to this multicast group, and to no other.
    fn listen(&mut self, _now: Duration, _group: Option<SocketAddrV4>) {}

    fn send(&mut self, now: Duration, payload: &[u8]);

    /// Takes the next datagram, and returns its length.
    fn receive(&mut self, now: Duration, into: &mut [u8]) -> Option<usize>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the connection was lost")]
pub struct Closed;

/// A reliable stream of bytes each way. Both calls return how many they moved, which may be none.
pub trait Pipe {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed>;

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed>;
}
