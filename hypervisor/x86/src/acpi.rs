//! The little that the hypervisor needs from the firmware's tables (ACPI 6.5, 5.2).

use alloc::vec;
use alloc::vec::Vec;
use core::iter;
use core::ops::{Range, RangeInclusive};

use lostwax_hal::{Chipset, GuestMemory, GuestPhys, NotGuestMemory};

use crate::ipi::ApicId;
use crate::sleep::{self, Sleep};

const HEADER_BYTES: usize = 36;
const MAX_TABLE_BYTES: usize = 1 << 20;

/// The flags of a CPU that is enabled, or can be.
const USABLE: u8 = 0b11;

/// Offsets in the FADT (5.2.9). A block has an old field for its port, and an extended one.
mod fadt {
    pub const DSDT: (usize, usize) = (40, 140);
    pub const SMI_COMMAND: usize = 48;
    pub const ACPI_ENABLE: usize = 52;
    pub const PM1_EVENT: (usize, usize) = (56, 148);
    pub const PM1_CONTROL: (usize, usize) = (64, 172);
    pub const PM_TIMER: (usize, usize) = (76, 208);
    pub const GPE: (usize, usize) = (80, 220);
    pub const PM1_EVENT_BYTES: usize = 88;
    pub const GPE_BYTES: usize = 92;
    pub const FLAGS: usize = 112;
    pub const WIDE_TIMER: u32 = 1 << 8;
}

/// The offset of the registers' address in the HPET's table.
const HPET_ADDRESS: usize = 40;

// The spaces of a generic address (5.2.3.2).
const IN_MEMORY: u8 = 0;
const AT_PORTS: u8 = 1;

/// Memory-mapped PCI configuration space.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ecam {
    /// Where bus 0 is, or would be.
    pub base: u64,
    pub segment: u16,
    pub buses: RangeInclusive<u8>,
}

/// An IOMMU, by the address of its registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Iommu {
    /// It is also this PCI function.
    Amd {
        registers: u64,
        function: u16,
    },
    Intel {
        registers: u64,
    },
}

pub struct Tables<'a, M> {
    memory: &'a M,
    tables: Vec<([u8; 4], GuestPhys)>,
}

impl<'a, M: GuestMemory> Tables<'a, M> {
    /// `root` is an RSDP of ACPI 2 or later.
    pub fn new(memory: &'a M, root: GuestPhys) -> Result<Self, NotGuestMemory> {
        let xsdt = body(memory, GuestPhys(memory.load(root.plus(24))?))?;
        let addresses = xsdt.as_chunks().0.iter().map(|&a| u64::from_le_bytes(a));
        let tables = addresses
            .filter(|&address| address != 0)
            .map(|address| Ok((memory.load(GuestPhys(address))?, GuestPhys(address))))
            .collect::<Result<_, _>>()?;
        Ok(Self { memory, tables })
    }

    /// Every CPU that is there or could be added, from the MADT.
    pub fn cpus(&self) -> Result<Vec<ApicId>, NotGuestMemory> {
        let madt = self.find(b"APIC")?;
        let mut cpus = Vec::new();
        for entry in controllers(&madt) {
            cpus.push(match *entry {
                [0, _, _, id, flags, ..] if flags & USABLE != 0 => {
                    ApicId::from_xapic(u32::from(id) << 24)
                }
                [9, _, _, _, a, b, c, d, flags, ..] if flags & USABLE != 0 => {
                    ApicId(u32::from_le_bytes([a, b, c, d]))
                }
                _ => ApicId::BROADCAST,
            });
        }
        // Firmware gives this id to the entries of empty sockets.
        cpus.retain(|&id| id != ApicId::BROADCAST);
        cpus.sort_unstable();
        cpus.dedup();
        Ok(cpus)
    }

    /// From the MADT, the FADT and the HPET's table.
    pub fn chipset(&self) -> Result<Chipset, NotGuestMemory> {
        let (madt, fixed) = (self.find(b"APIC")?, self.find(b"FACP")?);
        let io_apics = controllers(&madt).filter_map(|entry| match *entry {
            [1, _, _, _, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
            _ => None,
        });
        let byte = |at| field(&fixed, at).map_or(0, u8::from_le_bytes);
        let word = |at| field(&fixed, at).map_or(0, u32::from_le_bytes);
        let as_port = |address: u64| u16::try_from(address).ok().filter(|&port| port != 0);
        let port = |(old, extended)| {
            as_port(generic_address(&fixed, extended, AT_PORTS).unwrap_or(word(old).into()))
        };
        let ports = |block, length| {
            port(block).map_or(0..0, |port| port..port.saturating_add(byte(length).into()))
        };
        let is_wide = word(fadt::FLAGS) & fadt::WIDE_TIMER != 0;
        Ok(Chipset {
            io_apics: io_apics.collect(),
            hpet: generic_address(&self.find(b"HPET")?, HPET_ADDRESS, IN_MEMORY),
            pm1_event: ports(fadt::PM1_EVENT, fadt::PM1_EVENT_BYTES),
            pm1_control: port(fadt::PM1_CONTROL),
            pm_timer: port(fadt::PM_TIMER),
            pm_timer_bits: if is_wide { 32 } else { 24 },
            gpe: ports(fadt::GPE, fadt::GPE_BYTES),
            smi_command: as_port(word(fadt::SMI_COMMAND).into()),
            acpi_enable: byte(fadt::ACPI_ENABLE),
        })
    }

    /// From the FADT, and the tables that hold AML.
    pub fn sleep(&self) -> Result<Option<Sleep>, NotGuestMemory> {
        let fixed = self.find(b"FACP")?;
        let old = field(&fixed, fadt::DSDT.0).map(|it| u32::from_le_bytes(it).into());
        let extended = field(&fixed, fadt::DSDT.1).map(u64::from_le_bytes);
        let dsdt = [extended, old].into_iter().flatten().find(|&at| at != 0);
        let more = self.tables.iter().filter(|(name, _)| name == b"SSDT");
        let mut tables = (dsdt.map(GuestPhys).into_iter()).chain(more.map(|&(_, at)| at));
        let off = tables.find_map(|at| sleep::off_type(&body(self.memory, at).ok()?));
        let port = self.chipset()?.pm1_control.and_then(|it| it.checked_add(1));
        Ok(port.map(|port| Sleep { port, off }))
    }

    /// From the MCFG.
    pub fn ecam(&self) -> Result<Vec<Ecam>, NotGuestMemory> {
        let mcfg = self.find(b"MCFG")?;
        let (entries, _) = mcfg.get(8..).unwrap_or_default().as_chunks::<16>();
        let ecam = |&[base @ .., low, high, first, last, _, _, _, _]: &[u8; 16]| Ecam {
            base: u64::from_le_bytes(base),
            segment: u16::from_le_bytes([low, high]),
            buses: first..=last,
        };
        Ok(entries.iter().map(ecam).collect())
    }

    /// From the IVRS (AMD IOMMU 3.07, 5.2) and the DMAR (VT-d 4.1, 8.3).
    pub fn iommus(&self) -> Result<Vec<Iommu>, NotGuestMemory> {
        let (ivrs, dmar) = (self.find(b"IVRS")?, self.find(b"DMAR")?);
        let registers = |block| quad(block, 1);
        let amd = blocks(&ivrs).filter(|block| matches!(block[0], 0x10 | 0x11 | 0x40));
        let amd = amd.map(|block| Iommu::Amd {
            registers: registers(block),
            function: u16::from_le_bytes([block[4], block[5]]),
        });
        let intel = blocks(&dmar).filter(|block| block[..2] == [0, 0]);
        let intel = intel.map(|block| Iommu::Intel {
            registers: registers(block),
        });
        let mut units = Vec::new();
        // The IVRS describes each unit once in every format.
        for unit in amd.chain(intel) {
            if !units.contains(&unit) {
                units.push(unit);
            }
        }
        Ok(units)
    }

    /// The memory that the firmware's own devices go on using (AMD IOMMU 5.2.2.3, VT-d 8.4).
    pub fn dma_reservations(&self) -> Result<Vec<Range<u64>>, NotGuestMemory> {
        let (ivrs, dmar) = (self.find(b"IVRS")?, self.find(b"DMAR")?);
        let amd = blocks(&ivrs).filter(|block| matches!(block[0], 0x20..=0x22));
        let amd = amd.map(|it| quad(it, 2)..quad(it, 2).saturating_add(quad(it, 3)));
        let intel = blocks(&dmar).filter(|block| block[..2] == [1, 0]);
        let intel = intel.map(|it| quad(it, 1)..quad(it, 2).saturating_add(1));
        Ok(amd.chain(intel).collect())
    }

    /// Keeps the OS from finding an IOMMU until its next boot, and says whether there was one.
    pub fn withhold_iommu(&self) -> Result<bool, NotGuestMemory> {
        let mut found = false;
        for &(signature, address) in &self.tables {
            if matches!(&signature, b"IVRS" | b"DMAR") {
                // Swapping two letters keeps the checksum.
                self.memory.write(address, &[signature[1], signature[0]])?;
                found = true;
            }
        }
        Ok(found)
    }

    /// A missing table reads as an empty one.
    fn find(&self, wanted: &[u8; 4]) -> Result<Vec<u8>, NotGuestMemory> {
        let table = self
            .tables
            .iter()
            .find(|(signature, _)| signature == wanted);
        table.map_or(Ok(Vec::new()), |&(_, address)| body(self.memory, address))
    }
}

/// The entries of the MADT.
fn controllers(madt: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut entries = madt.get(8..).unwrap_or_default();
    iter::from_fn(move || {
        let length = entries.get(1).filter(|&&length| length >= 2)?;
        entries.split_off(..usize::from(*length))
    })
}

/// The bytes of a table's body at an offset that counts the header, as the standard's do.
fn field<const N: usize>(body: &[u8], offset: usize) -> Option<[u8; N]> {
    body.get(offset - HEADER_BYTES..)?.first_chunk().copied()
}

fn generic_address(body: &[u8], offset: usize, space: u8) -> Option<u64> {
    let [found, _, _, _, address @ ..] = field::<12>(body, offset)?;
    Some(u64::from_le_bytes(address)).filter(|&address| found == space && address != 0)
}

/// The rest of an IOMMU table from each of its blocks on, which is 16 bytes at least. In both kinds,
/// a block's length is its second word.
fn blocks(table: &[u8]) -> impl Iterator<Item = &[u8]> {
    let rests = iter::successors(table.get(12..), |rest| {
        let length = u16::from_le_bytes(*rest.get(2..)?.first_chunk()?);
        rest.get(usize::from(length)..).filter(|_| length > 0)
    });
    rests.filter(|rest| rest.len() >= 16)
}

fn quad(block: &[u8], index: usize) -> u64 {
    let quad = block.as_chunks().0.get(index);
    quad.map_or(0, |&bytes| u64::from_le_bytes(bytes))
}

fn body(memory: &impl GuestMemory, table: GuestPhys) -> Result<Vec<u8>, NotGuestMemory> {
    let length = memory.load::<u32>(table.plus(4))? as usize;
    let mut body = vec![0; length.min(MAX_TABLE_BYTES).saturating_sub(HEADER_BYTES)];
    memory.read(table.plus(HEADER_BYTES as u64), &mut body)?;
    Ok(body)
}
