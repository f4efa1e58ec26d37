//! Making the disk ready for a guest. None runs yet, so each operation is simply waited for.

use lostwax_hal::{Disk, DiskError, DiskOp};

use crate::StartError;
use crate::commit::Committer;
use crate::layout::Layout;
use crate::map::{self, FillMap, MapCopy, PageError, PageIndex};

/// Spoils the disk's old tables, and stores an empty map.
pub(crate) fn begin(
    map: &mut FillMap,
    layout: &Layout,
    disk: &mut dyn Disk,
) -> Result<(), DiskError> {
    for &table in layout.tables() {
        disk.run(DiskOp::Zero(layout.home(table)))?;
    }
    commit(map, layout, disk)
}

/// Loads the map, and makes both of its copies sound.
pub(crate) fn resume(
    map: &mut FillMap,
    layout: &Layout,
    disk: &mut dyn Disk,
) -> Result<(), StartError> {
    load(map, layout, disk)?;
    Ok(commit(map, layout, disk)?)
}

fn commit(map: &mut FillMap, layout: &Layout, disk: &mut dyn Disk) -> Result<(), DiskError> {
    let mut committer = Committer::default();
    committer.require(committer.upcoming());
    while let Some(op) = committer.next(map, layout, disk.buffer()) {
        disk.run(op)?;
        committer.done(map);
    }
    Ok(())
}

fn load(map: &mut FillMap, layout: &Layout, disk: &mut dyn Disk) -> Result<(), StartError> {
    for page in (0..map::pages_for(layout.slots())).map(PageIndex) {
        let [first, second] = [MapCopy::First, MapCopy::Second].map(|copy| {
            let read = disk.run(DiskOp::Read(layout.map_page(copy, page)));
            read.map_err(|_| PageError::Unreadable)?;
            map.load(page, disk.buffer())
        });
        match (first, second) {
            (Err(error), Err(_)) => return Err(StartError::MapLost(error)),
            // A commit rewrites the first copy first, which is safe only beside a sound second.
            (Ok(()), Err(_)) => {
                map.write_page(page, disk.buffer());
                disk.run(DiskOp::Write(layout.map_page(MapCopy::Second, page)))?;
            }
            (_, Ok(())) => {}
        }
    }
    map.finish_loading().map_err(StartError::MapLost)
}
