//! What a card does to a packet on its way out (3.5, 3.6), done here so that it comes before the
//! packet is judged. An offset that lies outside the frame is passed over.

use lostwax_hal::FRAME_OVERHEAD_BYTES;

use crate::net::JUMBO_MTU;
use crate::net::packet::{ADDRESSES_BYTES, Ipv6Header, TAG_BYTES};

/// With a tag of the card's.
pub const LONGEST_FRAME: usize = JUMBO_MTU + FRAME_OVERHEAD_BYTES + TAG_BYTES;

// Where fields are in their headers.
const IPV4_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV6_LENGTH: usize = 4;
const UDP_LENGTH: usize = 4;
const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;

/// FIN and PSH, and CWR.
const LAST_ONLY: u8 = 1 << 0 | 1 << 3;
const FIRST_ONLY: u8 = 1 << 7;

#[derive(Clone, Copy, Default)]
pub struct Checksum {
    pub start: u8,
    /// It holds what the sum starts from.
    pub field: u8,
    /// The last byte, or 0 for that of the frame.
    pub end: u16,
}

#[derive(Clone, Copy, Default)]
pub struct Segmentation {
    pub ip: Checksum,
    pub transport: Checksum,
    pub is_ipv4: bool,
    pub is_tcp: bool,
    pub header_bytes: u8,
    pub payload_bytes: u16,
}

/// What a packet's descriptors ask for.
#[derive(Clone, Copy, Default)]
pub struct Offloads {
    pub segmentation: Option<Segmentation>,
    pub transport: Option<Checksum>,
    pub ip: Option<Checksum>,
    /// Its type, and its control.
    pub tag: Option<[u16; 2]>,
}

impl Offloads {
    /// How many frames a packet makes.
    pub fn count(&self, packet: &[u8]) -> usize {
        let Some(it) = self.segmentation else {
            return 1;
        };
        let payload = packet.len().checked_sub(it.header_bytes.into());
        let payload = payload.filter(|_| it.payload_bytes != 0);
        payload.map_or(0, |all| all.div_ceil(it.payload_bytes.into()).max(1))
    }

    /// Makes the nth of them, unless it is too long.
    pub fn frame<'a>(&self, packet: &[u8], n: usize, room: &'a mut [u8]) -> Option<&'a [u8]> {
        let untagged = &mut room[TAG_BYTES..];
        let frame = match &self.segmentation {
            Some(it) => it.segment(packet, n, self.transport.is_some(), untagged)?,
            None => join([packet, &[]], untagged)?,
        };
        let sums = [self.transport, self.ip].into_iter().flatten();
        sums.for_each(|checksum| checksum.insert(frame));
        let end = TAG_BYTES + frame.len();
        let Some(tag) = self.tag.filter(|_| frame.len() >= ADDRESSES_BYTES) else {
            return Some(&room[TAG_BYTES..end]);
        };
        room.copy_within(TAG_BYTES..TAG_BYTES + ADDRESSES_BYTES, 0);
        room[ADDRESSES_BYTES..][..TAG_BYTES]
            .copy_from_slice(tag.map(u16::to_be_bytes).as_flattened());
        Some(&room[..end])
    }
}

impl Segmentation {
    fn segment<'a>(
        &self,
        packet: &[u8],
        n: usize,
        has_checksum: bool,
        room: &'a mut [u8],
    ) -> Option<&'a mut [u8]> {
        let (header, payload) = packet.split_at_checked(self.header_bytes.into())?;
        let before = n * usize::from(self.payload_bytes);
        let rest = payload.get(before..)?;
        let piece = rest.get(..self.payload_bytes.into()).unwrap_or(rest);
        let frame = join([header, piece], room)?;

        let (ip, transport) = (usize::from(self.ip.start), self.transport.start.into());
        let end = frame.len();
        let bytes_from = |start: usize| end.saturating_sub(start) as u16;
        if self.is_ipv4 {
            change_word(frame, ip + IPV4_LENGTH, |_| bytes_from(ip));
            change_word(frame, ip + IPV4_ID, |id| id.wrapping_add(n as u16));
        } else {
            let length = bytes_from(ip + size_of::<Ipv6Header>());
            change_word(frame, ip + IPV6_LENGTH, |_| length);
        }
        if self.is_tcp {
            change(frame, transport + TCP_SEQUENCE, |sequence| {
                (u32::from_be_bytes(sequence).wrapping_add(before as u32)).to_be_bytes()
            });
            let unless = |holds: bool, flags: u8| if holds { 0 } else { flags };
            let cleared = unless(n == 0, FIRST_ONLY) | unless(piece.len() == rest.len(), LAST_ONLY);
            change(frame, transport + TCP_FLAGS, |[flags]| [flags & !cleared]);
        } else {
            change_word(frame, transport + UDP_LENGTH, |_| bytes_from(transport));
        }
        if has_checksum {
            // The driver has summed the pseudo-header without the length.
            change_word(frame, self.transport.field.into(), |sum| {
                fold(u64::from(sum) + u64::from(bytes_from(transport)))
            });
        }
        Some(frame)
    }
}

impl Checksum {
    fn insert(self, frame: &mut [u8]) {
        let end = match self.end {
            0 => frame.len(),
            last => frame.len().min(usize::from(last) + 1),
        };
        if let Some(bytes) = frame.get(self.start.into()..end) {
            // To UDP, a sum of 0 would mean that there is none.
            let sum = Some(!sum(bytes)).filter(|&sum| sum != 0);
            change_word(frame, self.field.into(), |_| sum.unwrap_or(u16::MAX));
        }
    }
}

/// The ones' complement sum, which comes out the same in either byte order (RFC 1071, 2).
fn sum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_le_bytes(*word));
    fold(words.iter().map(value).sum::<u64>() + value(&last)).swap_bytes()
}

fn fold(mut sum: u64) -> u16 {
    while sum > u16::MAX.into() {
        sum = (sum >> u16::BITS) + u64::from(sum as u16);
    }
    sum as u16
}

fn join<'a>([first, second]: [&[u8]; 2], room: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let frame = room.get_mut(..first.len() + second.len())?;
    let (start, end) = frame.split_at_mut(first.len());
    start.copy_from_slice(first);
    end.copy_from_slice(second);
    Some(frame)
}

fn change<const N: usize>(frame: &mut [u8], at: usize, with: impl FnOnce([u8; N]) -> [u8; N]) {
    if let Some(field) = frame.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
        *field = with(*field);
    }
}

fn change_word(frame: &mut [u8], at: usize, with: impl FnOnce(u16) -> u16) {
    change(frame, at, |word| {
        with(u16::from_be_bytes(word)).to_be_bytes()
    });
}
