//! Keeping a disk from booting, in a way that can be undone with no other record.
//!
//! A fenced disk has other signatures in its MBR and both GPT headers, so firmware finds no
//! partition on it. From before the hand-over is asked for until its outcome is known, both disks
//! are fenced: a node that restarts meanwhile boots only on the image service's word (promise 8).

use lostwax_hal::{Disk, DiskError, DiskInfo, DiskOp, Span};
use lostwax_wire::CHUNK_BYTES;

/// The usual signature, and the fenced one.
type Signatures = [&'static [u8]; 2];

const MBR: Signatures = [b"\x55\xAA", b"LW"];
const GPT: Signatures = [b"EFI PART", b"LWX PART"];
const MBR_SIGNATURE_OFFSET: u64 = 510;

/// Where a disk's signatures are.
#[derive(Clone, Copy)]
pub struct Fence {
    sector: u64,
    end: u64,
}

impl Fence {
    pub fn of(disk: &DiskInfo) -> Self {
        Self {
            sector: disk.sector_bytes.into(),
            end: disk.bytes,
        }
    }

    /// Whether any of it stands.
    pub fn stands(self, disk: &mut dyn Disk) -> Result<bool, DiskError> {
        for span in self.ends(2 * self.sector) {
            if self.apply(span.offset, read(disk, span)?, false) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Raises or removes it, durably.
    pub fn set(self, disk: &mut dyn Disk, fenced: bool) -> Result<(), DiskError> {
        for span in self.ends(2 * self.sector) {
            if self.apply(span.offset, read(disk, span)?, fenced) {
                disk.run(DiskOp::Write(span))?;
            }
        }
        disk.run(DiskOp::Flush)
    }

    /// Destroys the tables of the disk's last tenant.
    pub fn clear_ground(self, disk: &mut dyn Disk) -> Result<(), DiskError> {
        for span in self.ends(CHUNK_BYTES as u64) {
            disk.run(DiskOp::Zero(span))?;
        }
        disk.run(DiskOp::Flush)
    }

    /// Changes the signatures in whole sectors from `offset` on, and says whether there were any.
    pub(crate) fn apply(self, offset: u64, sectors: &mut [u8], fenced: bool) -> bool {
        let places = [
            (MBR_SIGNATURE_OFFSET, MBR),
            (self.sector, GPT),
            (self.end - self.sector, GPT),
        ];
        let mut changed = false;
        for (place, signatures) in places {
            let (old, new) = (
                signatures[usize::from(!fenced)],
                signatures[usize::from(fenced)],
            );
            let rest = (place.checked_sub(offset)).and_then(|at| sectors.get_mut(at as usize..));
            if let Some(rest) = rest.filter(|rest| rest.starts_with(old)) {
                rest[..new.len()].copy_from_slice(new);
                changed = true;
            }
        }
        changed
    }

    fn ends(self, bytes: u64) -> [Span; 2] {
        let bytes = bytes.min(self.end);
        [Span::new(0, bytes), Span::new(self.end - bytes, bytes)]
    }
}

fn read(disk: &mut dyn Disk, span: Span) -> Result<&mut [u8], DiskError> {
    disk.run(DiskOp::Read(span))?;
    Ok(&mut disk.buffer()[..span.length as usize])
}
