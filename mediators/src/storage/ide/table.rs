//! Tables of physical region descriptors (SFF-8038i): the guest's to read, and ours to write.

use lostwax_hal::{DmaBuffer, GuestMemory, GuestPhys, HostPhys, NotGuestMemory, PAGE_BYTES, Pool};
use zerocopy::{FromBytes, IntoBytes};

use crate::storage::ata::{Region, Scattered};

/// Neither a region nor a table may cross a multiple of this.
const BOUNDARY: u64 = 64 << 10;

const LAST: u16 = 1 << 15;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Descriptor {
    address: u32,
    /// 0 stands for 64 KiB.
    bytes: u16,
    flags: u16,
}

pub struct OwnTable(DmaBuffer);

impl OwnTable {
    pub fn new() -> Self {
        Self(DmaBuffer::in_pool(Pool::Disk, PAGE_BYTES))
    }

    /// Returns the table's address.
    pub fn fill(&mut self, regions: &[(HostPhys, usize)]) -> u32 {
        let mut offset = 0;
        for (n, &(HostPhys(mut address), bytes)) in regions.iter().enumerate() {
            let end = address + bytes as u64;
            while address < end {
                let next = end.min((address + 1).next_multiple_of(BOUNDARY));
                let is_last = next == end && n + 1 == regions.len();
                let descriptor = Descriptor {
                    address: narrow(address),
                    bytes: (next - address) as u16,
                    flags: if is_last { LAST } else { 0 },
                };
                self.0.store(offset, descriptor);
                (offset, address) = (offset + size_of::<Descriptor>(), next);
            }
        }
        narrow(self.0.address(0).0)
    }
}

fn narrow(address: u64) -> u32 {
    u32::try_from(address).expect("DMA buffers lie below 4 GiB")
}

/// The buffers that a guest's table names.
pub fn buffers<M: GuestMemory>(
    memory: &M,
    table: u32,
) -> Scattered<'_, M, impl Iterator<Item = Result<Region, NotGuestMemory>> + Clone> {
    let table = u64::from(table);
    let places = (table..(table + 1).next_multiple_of(BOUNDARY)).step_by(size_of::<Descriptor>());
    let regions = places.scan(false, move |ended, place| {
        let descriptor = (!*ended).then(|| memory.load::<Descriptor>(GuestPhys(place)))?;
        Some(descriptor.map(|descriptor| {
            *ended = descriptor.flags & LAST != 0;
            Region {
                address: GuestPhys((descriptor.address & !1).into()),
                bytes: u64::from((descriptor.bytes & !1).wrapping_sub(1)) + 1,
            }
        }))
    });
    Scattered { memory, regions }
}
