//! What a resident hypervisor keeps in the firmware, for a boot with no image service.

use alloc::vec::Vec;

use crate::{DeploymentId, DiskIdentity, MIN_DATAGRAM_BYTES, Plan, VERSION};

/// This deployment has spoiled this disk's partition tables, so any that it has now are its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Memo {
    pub deployment: DeploymentId,
    pub disk: DiskIdentity,
    /// Where the fill map is, until a boot has found the deployment complete.
    pub plan: Option<Plan>,
}

impl Memo {
    /// The disk's identity and the plan have each crossed the wire in one datagram.
    pub const MAX_BYTES: usize = 2 * MIN_DATAGRAM_BYTES;

    pub fn to_bytes(&self) -> Vec<u8> {
        let fields = (VERSION, self.deployment.0, &self.disk, &self.plan);
        postcard::to_extend(&fields, Vec::new()).expect("a vector has room")
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (version, id, disk, plan): (u8, _, _, _) = postcard::from_bytes(bytes).ok()?;
        let deployment = DeploymentId(id);
        (version == VERSION).then_some(Self {
            deployment,
            disk,
            plan,
        })
    }
}
