//! Commands as they lie in memory (AHCI 1.3.1, 4.2): the guest's to read, and ours to write.

use lostwax_hal::{DmaBuffer, GuestMemory, GuestPhys, HostPhys, NotGuestMemory};
use zerocopy::{FromBytes, IntoBytes};

use crate::storage::ata::{Lba, Region, Scattered, Taskfile};

/// A slot of the command list.
pub const HEADER_STRIDE: u64 = 32;
pub const LIST_BYTES: usize = 32 * HEADER_STRIDE as usize;
pub const RECEIVED_FIS_BYTES: usize = 0x100;

/// Where a command table's data descriptors start.
const DESCRIPTORS_OFFSET: usize = 0x80;

/// The used half of a slot of the command list.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Header {
    flags: u16,
    descriptors: u16,
    pub transferred: u32,
    table: u64,
}

impl Header {
    const WRITE: u16 = 1 << 6;

    pub fn table(&self) -> GuestPhys {
        GuestPhys(self.table & !0x7F)
    }

    /// The header as two words, to swap one at a time: the counts and the table's address.
    pub fn words(self) -> [u64; 2] {
        zerocopy::transmute!(self)
    }
}

/// A physical region descriptor.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Descriptor {
    address: u64,
    reserved: u32,
    last_byte: u32,
}

/// A register FIS from host to device (SATA 3.2, 10.5.5).
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Fis {
    kind: u8,
    flags: u8,
    command: u8,
    features_low: u8,
    lba_low: [u8; 3],
    device: u8,
    lba_high: [u8; 3],
    features_high: u8,
    count: [u8; 2],
    isochronous: u8,
    control: u8,
    auxiliary: [u8; 4],
}

/// What a FIS asks of the disk.
pub enum Request {
    Command(Taskfile),
    /// One half of a software reset, which sets this bit and then clears it.
    Control {
        reset: bool,
    },
    Other,
}

impl Fis {
    const HOST_TO_DEVICE: u8 = 0x27;
    const IS_COMMAND: u8 = 1 << 7;
    const SOFTWARE_RESET: u8 = 1 << 2;

    fn new(taskfile: Taskfile) -> Self {
        let [a, b, c, d, e, f, _, _] = taskfile.lba.0.to_le_bytes();
        let [features_low, features_high] = taskfile.features.to_le_bytes();
        Self {
            kind: Self::HOST_TO_DEVICE,
            flags: Self::IS_COMMAND,
            command: taskfile.command,
            features_low,
            lba_low: [a, b, c],
            device: taskfile.device,
            lba_high: [d, e, f],
            features_high,
            count: taskfile.count.to_le_bytes(),
            ..Self::default()
        }
    }

    pub fn request(&self) -> Request {
        if self.kind != Self::HOST_TO_DEVICE {
            return Request::Other;
        }
        if self.flags & Self::IS_COMMAND == 0 {
            let reset = self.control & Self::SOFTWARE_RESET != 0;
            return Request::Control { reset };
        }
        let ([a, b, c], [d, e, f]) = (self.lba_low, self.lba_high);
        Request::Command(Taskfile {
            command: self.command,
            features: u16::from_le_bytes([self.features_low, self.features_high]),
            count: u16::from_le_bytes(self.count),
            lba: Lba(u64::from_le_bytes([a, b, c, d, e, f, 0, 0])),
            device: self.device,
        })
    }
}

/// The size of a command table with room for this many descriptors, with its alignment.
pub const fn table_bytes(descriptors: usize) -> usize {
    (DESCRIPTORS_OFFSET + descriptors * size_of::<Descriptor>()).next_multiple_of(0x80)
}

/// Writes a command table at `offset` in `memory`, and returns the header that points to it.
pub fn write_table(
    memory: &mut DmaBuffer,
    offset: usize,
    taskfile: Taskfile,
    to_disk: bool,
    regions: &[(HostPhys, usize)],
) -> Header {
    memory.store(offset, Fis::new(taskfile));
    let mut descriptors = 0;
    for &(HostPhys(address), bytes) in regions {
        let descriptor = Descriptor {
            address,
            reserved: 0,
            last_byte: bytes as u32 - 1,
        };
        let at = DESCRIPTORS_OFFSET + usize::from(descriptors) * size_of::<Descriptor>();
        memory.store(offset + at, descriptor);
        descriptors += 1;
    }
    let fis_words = (size_of::<Fis>() / 4) as u16;
    Header {
        flags: fis_words | if to_disk { Header::WRITE } else { 0 },
        descriptors,
        transferred: 0,
        table: memory.address(offset).0,
    }
}

/// The buffers that a guest command's descriptors name.
pub fn buffers<M: GuestMemory>(
    memory: &M,
    header: Header,
) -> Scattered<'_, M, impl Iterator<Item = Result<Region, NotGuestMemory>> + Clone> {
    let regions = (0..usize::from(header.descriptors)).map(move |index| {
        let offset = DESCRIPTORS_OFFSET + index * size_of::<Descriptor>();
        let descriptor: Descriptor = memory.load(header.table().plus(offset as u64))?;
        Ok(Region {
            address: GuestPhys(descriptor.address),
            bytes: u64::from(descriptor.last_byte & 0x3F_FFFF) + 1,
        })
    });
    Scattered { memory, regions }
}
