//! The guest's receive filters and ring (3.2), into which frames are copied.

use lostwax_hal::{GuestMemory, GuestPhys, Registers};
use zerocopy::IntoBytes;

use super::file::File;
use crate::net::intel::filter_for;
use crate::net::intel::regs::{self, Control, ReceiveControl, ReceiveFormat, Status};
use crate::net::intel::ring::{self, Ring};
use crate::net::packet::{ADDRESSES_BYTES, Mac, TAG_BYTES, VLAN_ID, is_group};
use crate::net::ring::frame_bytes;
use crate::net::{CRC_BYTES, STANDARD_MTU};
use crate::register::{Block, Register};

const EXACT_FILTERS: usize = 16;

/// By the receive control's field: where the 12 bits of a hash start in an address's last two bytes.
const HASH_SHIFTS: [u32; 4] = [4, 3, 2, 0];

/// A receiver that the guest has turned on, as it is set now.
pub struct Receiver<'a> {
    file: &'a Block<File>,
    control: ReceiveControl,
    ring: Ring,
    /// Those of one descriptor.
    buffer_bytes: [u32; 4],
    /// How many slots a descriptor takes.
    slots: u16,
    is_extended: bool,
}

impl<'a> Receiver<'a> {
    pub fn of(file: &'a Block<File>) -> Option<Self> {
        let control = file.get(regs::RECEIVE_CONTROL);
        let is_split = control.contains(ReceiveControl::PACKET_SPLIT);
        let [[a, b], [c, d]] = ring::buffer_bytes(file);
        control.contains(ReceiveControl::ENABLE).then(|| Self {
            file,
            control,
            ring: Ring::read(&ring::registers(file, regs::RECEIVE_RING)),
            buffer_bytes: if is_split { [a, b, c, d] } else { [a, 0, 0, 0] },
            slots: 1 + u16::from(is_split),
            is_extended: is_split
                || (file.get(regs::RECEIVE_FORMAT)).contains(ReceiveFormat::EXTENDED),
        })
    }

    pub fn has_room(&self) -> bool {
        self.ring.owned() >= self.slots.into()
    }

    pub fn wants(&self, frame: &[u8]) -> bool {
        let has = |bits| self.control.contains(bits);
        let Some(&destination) = frame.first_chunk() else {
            return false;
        };
        let is_exact = |n| {
            let filter = Register::at(regs::RECEIVE_ADDRESS.offset + 8 * n);
            self.file.read_address(filter) == filter_for(destination)
        };
        let is_taken_anyway = match is_group(destination) {
            false => has(ReceiveControl::ANY_UNICAST),
            true => has(ReceiveControl::ANY_MULTICAST) || self.wants_group(destination),
        };
        let has_vlan = |tag| self.has_bit(regs::VLAN_TABLE, tag & VLAN_ID);
        (is_taken_anyway || (0..EXACT_FILTERS).any(is_exact))
            && (has(ReceiveControl::LONG_PACKETS) || frame.len() <= frame_bytes(STANDARD_MTU))
            && (!has(ReceiveControl::FILTER_VLANS) || self.tag_of(frame).is_none_or(has_vlan))
    }

    /// Stores the frame that starts `room`, unless the ring has too few buffers for it. The room must
    /// have space for a check sequence after it.
    pub fn store(&mut self, room: &mut [u8], length: usize, memory: &impl GuestMemory) -> bool {
        let strips = self.file.get(regs::CONTROL).contains(Control::TAGS);
        let tag = self.tag_of(&room[..length]).filter(|_| strips);
        let start = tag.map_or(0, |_| TAG_BYTES);
        room.copy_within(..ADDRESSES_BYTES, start);
        let end = match self.control.contains(ReceiveControl::STRIP_CRC) {
            true => length,
            false => length + CRC_BYTES,
        };
        room[length..end].fill(0);

        let capacity = self.buffer_bytes.iter().sum::<u32>() as usize;
        let owned = (self.ring.owned() / u32::from(self.slots)) as usize;
        let mut rest = &room[start..end];
        if rest.len() > capacity * owned {
            return false;
        }
        while !rest.is_empty()
            && let Some(at) = self.ring.take(self.slots)
        {
            self.fill(at, &mut rest, tag, memory);
        }
        let registers = ring::registers(self.file, regs::RECEIVE_RING);
        registers.write(regs::RING_HEAD, self.ring.head.into());
        true
    }

    /// Moves the start of a frame to one descriptor's buffers, and writes the descriptor back. What is
    /// not in the guest's memory gets nothing, as from a card.
    fn fill(&self, at: GuestPhys, rest: &mut &[u8], tag: Option<u16>, memory: &impl GuestMemory) {
        let (mut addresses, mut lengths) = ([0_u64; 4], [0_u16; 4]);
        let _ = memory.read(at, addresses[..2 * usize::from(self.slots)].as_mut_bytes());
        for ((address, size), length) in addresses.iter().zip(self.buffer_bytes).zip(&mut lengths) {
            let piece;
            (piece, *rest) = rest.split_at(rest.len().min(size as usize));
            *length = piece.len() as u16;
            if *address != 0 && !piece.is_empty() {
                let _ = memory.write(GuestPhys(*address), piece);
            }
        }
        // No checksum has been checked, so the guest does that itself.
        let mut status = Status::DONE | Status::IGNORE_CHECKSUMS;
        status.set(Status::END_OF_PACKET, rest.is_empty());
        status.set(Status::TAGGED, tag.is_some());
        let (status, tag, [length, pages @ ..]) = (status.bits().into(), tag.unwrap_or(0), lengths);
        let write = |offset, words: [u16; 4]| _ = memory.write(at.plus(offset), words.as_bytes());
        if self.slots > 1 {
            write(16, [0, pages[0], pages[1], pages[2]]);
        }
        // The status goes last.
        if self.is_extended {
            write(0, [0; 4]);
            write(8, [status, 0, length, tag]);
        } else {
            write(8, [length, 0, status, tag]);
        }
    }

    fn wants_group(&self, group: Mac) -> bool {
        let offset = (self.control & ReceiveControl::HASH_OFFSET).bits();
        let shift =
            HASH_SHIFTS[(offset >> ReceiveControl::HASH_OFFSET.bits().trailing_zeros()) as usize];
        let hash = u16::from_le_bytes([group[4], group[5]]) >> shift & 0xFFF;
        (group == [0xFF; 6] && self.control.contains(ReceiveControl::ACCEPT_BROADCAST))
            || self.has_bit(regs::MULTICAST_TABLE, hash)
    }

    fn has_bit(&self, table: usize, bit: u16) -> bool {
        self.file.registers.read(table + usize::from(bit / 32) * 4) >> (bit % 32) & 1 == 1
    }

    fn tag_of(&self, frame: &[u8]) -> Option<u16> {
        let &[a, b, c, d] = frame.get(ADDRESSES_BYTES..)?.first_chunk()?;
        let is_tag = u16::from_be_bytes([a, b]) == self.file.read(regs::TAG_TYPE) as u16;
        is_tag.then_some(u16::from_be_bytes([c, d]))
    }
}
