//! Making an image of a disk that was deployed.

use lostwax_wire::DiskIdentity;

use crate::ingest::Provenance;
use crate::partitions;
use crate::{Access, Error, ImageName, ImportError, Imported, Scratch, Store};

impl Store {
    /// Stores the disk without what its deployment added. The image is private if it has an owner.
    pub fn save_snapshot(
        &self,
        name: &ImageName,
        owner: Option<String>,
        mut disk: Scratch,
        identity: &DiskIdentity,
    ) -> Result<Imported, ImportError> {
        let trimmed = partitions::trim(&disk, identity)?.map_err(|cause| Error::Unbootable {
            image: name.clone(),
            cause,
        })?;
        for range in trimmed.blanks {
            disk.zero(range)?;
        }
        for patch in trimmed.patches {
            disk.write(patch.offset, &patch.bytes)?;
        }
        let provenance = Provenance {
            name: name.clone(),
            received_bytes: identity.bytes,
            checksums: Vec::new(),
            sources: Vec::new(),
            format: Some("raw".into()),
            access: Access::private_to(owner),
        };
        let staged = disk.stage(trimmed.size)?;
        staged.publish(trimmed.size, provenance, &mut |_, _| {})
    }
}
