//! The guest's transmit ring (3.3), whose packets are copied out and made into frames.

use alloc::boxed::Box;
use alloc::vec;
use core::mem::offset_of;
use core::ops::Range;

use bitflags::bitflags;
use lostwax_hal::{GuestMemory, GuestPhys};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::file::File;
use super::offload::{Checksum, LONGEST_FRAME, Offloads, Segmentation};
use crate::net::intel::regs::{self, Control, Descriptor, Status};
use crate::net::intel::ring::{self, Ring};
use crate::register::Block;

/// The most that segmentation takes, with its headers.
const LONGEST_PACKET: usize = (64 << 10) + 256;

bitflags! {
    /// At the same place in every kind of descriptor.
    #[derive(Clone, Copy)]
    struct Command: u8 {
        const END_OF_PACKET = 1 << 0;
        const LEGACY_CHECKSUM = 1 << 2;
        const SEGMENT = 1 << 2;
        const REPORT_STATUS = 1 << 3;
        const EXTENDED = 1 << 5;
        const INSERT_TAG = 1 << 6;
        /// In a context, these take the place of the first two bits.
        const TCP = 1 << 0;
        const IPV4 = 1 << 1;
    }

    struct Options: u8 {
        const IP_CHECKSUM = 1 << 0;
        const TRANSPORT_CHECKSUM = 1 << 1;
    }
}

/// In an extended descriptor, where a legacy one has its checksum's offset: the type, and the top of
/// the length.
const DATA_TYPE: u8 = 1 << 4;
const HIGH_LENGTH: u8 = 0xF;

/// A context descriptor (3.3.6).
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Context {
    ip: [u8; 4],
    transport: [u8; 4],
    _length_and_type: [u8; 3],
    command: u8,
    _status: u8,
    header_bytes: u8,
    payload_bytes: u16,
}

pub enum Step<'a> {
    Frame(&'a [u8]),
    /// It has read a descriptor, or passed over a frame that no card could send.
    Nothing,
}

pub struct Transmitter {
    /// The 8254x has one for plain packets and one for segmentation.
    contexts: [Segmentation; 2],
    packet: Box<[u8]>,
    /// `None` once some of it could not be copied.
    length: Option<usize>,
    /// From a packet's first descriptor until its last.
    gathering: Option<Offloads>,
    /// With the frames that have yet to be made.
    sending: (Offloads, Range<usize>),
    room: Box<[u8]>,
}

impl Transmitter {
    pub fn new() -> Self {
        Self {
            contexts: Default::default(),
            packet: vec![0; LONGEST_PACKET].into(),
            length: None,
            gathering: None,
            sending: Default::default(),
            room: vec![0; LONGEST_FRAME].into(),
        }
    }

    pub fn drop_packet(&mut self) {
        (self.gathering, self.sending) = Default::default();
    }

    /// Makes one frame or reads one descriptor, unless there is nothing to do.
    pub fn step(&mut self, file: &Block<File>, memory: &impl GuestMemory) -> Option<Step<'_>> {
        let (offloads, frames) = &mut self.sending;
        if let Some((n, length)) = frames.next().zip(self.length) {
            let frame = offloads.frame(&self.packet[..length], n, &mut self.room);
            return Some(frame.map_or(Step::Nothing, Step::Frame));
        }
        let registers = ring::registers(file, regs::TRANSMIT_RING);
        let mut ring = Ring::read(&registers);
        let at = ring.take(1)?;
        registers.write(regs::RING_HEAD, ring.head.into());
        if let Ok(descriptor) = memory.load::<Descriptor>(at) {
            let command = Command::from_bits_retain(descriptor.command);
            if command.contains(Command::EXTENDED) && descriptor.checksum_offset & DATA_TYPE == 0 {
                self.set_context(transmute!(descriptor));
            } else {
                self.gather(&descriptor, file, memory);
            }
            if command.contains(Command::REPORT_STATUS) {
                let status = at.plus(offset_of!(Descriptor, status) as u64);
                // It was read from there.
                let _ = memory.write(status, &[Status::DONE.bits()]);
            }
        }
        Some(Step::Nothing)
    }

    fn set_context(&mut self, context: Context) {
        let command = Command::from_bits_retain(context.command);
        let checksum = |[start, field, low, high]: [u8; 4]| Checksum {
            start,
            field,
            end: u16::from_le_bytes([low, high]),
        };
        self.contexts[usize::from(command.contains(Command::SEGMENT))] = Segmentation {
            ip: checksum(context.ip),
            transport: checksum(context.transport),
            is_ipv4: command.contains(Command::IPV4),
            is_tcp: command.contains(Command::TCP),
            header_bytes: context.header_bytes,
            payload_bytes: context.payload_bytes,
        };
    }

    fn gather(&mut self, descriptor: &Descriptor, file: &Block<File>, memory: &impl GuestMemory) {
        let command = Command::from_bits_retain(descriptor.command);
        let is_extended = command.contains(Command::EXTENDED);
        let mut offloads = self.gathering.take().unwrap_or_else(|| {
            self.length = Some(0);
            match is_extended {
                true => self.offloads_for(descriptor),
                false => Offloads::default(),
            }
        });
        let mut bytes = usize::from(descriptor.length);
        if is_extended {
            bytes |= usize::from(descriptor.checksum_offset & HIGH_LENGTH) << u16::BITS;
        } else if command.contains(Command::LEGACY_CHECKSUM) {
            offloads.transport = Some(Checksum {
                start: descriptor.errors,
                field: descriptor.checksum_offset,
                end: 0,
            });
        }
        if command.contains(Command::INSERT_TAG) && file.get(regs::CONTROL).contains(Control::TAGS)
        {
            offloads.tag = Some([file.read(regs::TAG_TYPE) as u16, descriptor.vlan]);
        }
        self.length = self.length.and_then(|start| {
            let room = self.packet.get_mut(start..start + bytes)?;
            let copied = memory.read(GuestPhys(descriptor.address), room);
            copied.ok().map(|()| start + bytes)
        });
        if !command.contains(Command::END_OF_PACKET) {
            self.gathering = Some(offloads);
        } else if let Some(length) = self.length {
            self.sending = (offloads, 0..offloads.count(&self.packet[..length]));
        }
    }

    /// Those that a packet's first data descriptor asks for (3.3.7).
    fn offloads_for(&self, descriptor: &Descriptor) -> Offloads {
        let is_large = Command::from_bits_retain(descriptor.command).contains(Command::SEGMENT);
        let context = self.contexts[usize::from(is_large)];
        let options = Options::from_bits_retain(descriptor.errors);
        Offloads {
            segmentation: is_large.then_some(context),
            transport: (options.contains(Options::TRANSPORT_CHECKSUM)).then_some(context.transport),
            ip: options.contains(Options::IP_CHECKSUM).then_some(context.ip),
            tag: None,
        }
    }
}
