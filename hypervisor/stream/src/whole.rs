//! Telling from the disk alone that a copy has ended.

use lostwax_hal::{Disk, DiskError, DiskOp, Span};
use lostwax_wire::Memo;

use crate::layout::Layout;
use crate::map::{self, MapCopy, PageError};

/// Whole sectors, of either size.
const TABLE_START: Span = Span {
    offset: 0,
    length: 4096,
};

/// Whether the memo's disk may boot with no engine (promise 3). It only reads.
///
/// A partition table is not enough. Until the map says that the tables are published, one of them
/// may be missing, and an engine would write them again over what the guest has made of them.
pub fn is_whole(disk: &mut dyn Disk, memo: &Memo) -> Result<bool, DiskError> {
    if read(disk, TABLE_START)?.iter().all(|&byte| byte == 0) {
        return Ok(false);
    }
    let Some(plan) = &memo.plan else {
        return Ok(true);
    };
    let Some(layout) = Layout::new(plan.clone(), memo.disk.bytes) else {
        return Ok(false);
    };
    // Neither copy may object, since a guest with no engine can overwrite the other.
    for copy in [MapCopy::First, MapCopy::Second] {
        let page = read(disk, layout.map_page(copy, map::last_page(layout.slots())))?;
        match map::says_published(memo.deployment, layout.slots(), page) {
            // Beside a table, a copy that is gone was torn, released, or reused by the guest.
            Ok(true) | Err(PageError::Missing | PageError::Damaged) => {}
            Ok(false) | Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

fn read(disk: &mut dyn Disk, span: Span) -> Result<&[u8], DiskError> {
    disk.run(DiskOp::Read(span))?;
    Ok(&disk.buffer()[..span.length as usize])
}
