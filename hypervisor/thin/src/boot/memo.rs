//! The firmware variable that lets a resident node boot while its image service is down.
//!
//! Without the service, a disk with a partition table may be this deployment's, or may
//! still hold its last tenant's OS. Only the memo tells which. The OS cannot see the variable.

use core::time::Duration;

use lostwax_migrate::Fence;
use lostwax_stream::is_whole;
use lostwax_wire::{DeploymentId, Memo};
use uefi::runtime::{self, VariableAttributes, VariableVendor};
use uefi::{CStr16, cstr16, guid};

use super::devices::{self, FoundDisk};
use super::pci::Function;

/// How long a node with a memo waits for its service. That is just long enough for a service that
/// does not know the deployment to be believed.
pub const PATIENCE: Duration = Duration::from_secs(11);

pub const ATTRIBUTES: VariableAttributes =
    VariableAttributes::NON_VOLATILE.union(VariableAttributes::BOOTSERVICE_ACCESS);
const NAME: &CStr16 = cstr16!("LostwaxResident");
pub const VENDOR: VariableVendor = VariableVendor(guid!("4c570002-6d65-4d6f-9f3b-7a1c52e8d604"));

/// That of another deployment does not count: these media are stale, or have never booted.
pub fn read(deployment: DeploymentId) -> Option<Memo> {
    let mut buffer = [0; Memo::MAX_BYTES];
    let (bytes, _) = runtime::get_variable(NAME, &VENDOR, &mut buffer).ok()?;
    Memo::parse(bytes).filter(|memo| memo.deployment == deployment)
}

/// The disk's old partition tables must be gone. Writes nothing if the firmware has it already.
pub fn keep(memo: &Memo) {
    if read(memo.deployment).as_ref() != Some(memo)
        && let Err(error) = runtime::set_variable(NAME, &VENDOR, ATTRIBUTES, &memo.to_bytes())
    {
        log::warn!(
            "the firmware cannot store a variable ({}), so this node will boot only while the \
             image service can be reached",
            error.status()
        );
    }
}

pub fn forget() {
    // It is an error to have none.
    let _ = runtime::delete_variable(NAME, &VENDOR);
}

/// The memo's disk, if it is there and needs no hypervisor.
pub fn whole_disk<'a>(functions: &'a [Function], memo: &Memo) -> Option<FoundDisk<'a>> {
    let mut disk = devices::take_disk(functions, &memo.disk).ok()??;
    // A fenced one may be the copy that a migration has left, or has not yet handed over.
    let is_fenced = Fence::of(disk.mediator.info()).stands(&mut *disk.mediator);
    (is_fenced == Ok(false) && is_whole(&mut *disk.mediator, memo) == Ok(true)).then_some(disk)
}
