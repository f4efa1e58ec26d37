//! A fence: whom an instance may talk to, and what its hypervisor says of keeping it so.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{CHUNK_BYTES, MacAddress, Prefix};

// At these limits the rules still fit one object, whichever the addresses' family.
pub const MAX_ADDRESSES: usize = 64;
pub const MAX_MACS: usize = 16;
pub const MAX_PEERS: usize = 2048;
pub const MAX_NETWORKS: usize = 256;
pub const MAX_VLANS: usize = 64;

/// Among [`Rules::vlans`], frames with no 802.1Q tag.
pub const UNTAGGED: u16 = 0;
const LAST_VLAN: u16 = 4094;

/// Why rules cannot be a fence's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    #[error("`{list}` has {count} entries, and the limit is {limit}")]
    TooMany {
        list: &'static str,
        count: usize,
        limit: usize,
    },
    #[error("{0} is no VLAN: give 1 to {LAST_VLAN}, or {UNTAGGED} for untagged frames")]
    Vlan(u16),
    #[error("a peer's address must be that of one host, and {0} is not")]
    Peer(IpAddr),
    #[error("{0} is the MAC address of a group; give that of one card")]
    Mac(MacAddress),
}

/// One address of another member of the instance's cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub address: IpAddr,
    pub mac: MacAddress,
}

/// What passes a fence. All else is dropped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// What the instance may send from.
    pub addresses: Vec<Prefix>,
    /// Its own besides its cards'. An instance that has moved keeps those of its first node.
    pub macs: Vec<MacAddress>,
    /// A member is listed once for each of its addresses, and of the cards that may have it.
    pub peers: Vec<Peer>,
    /// What the operator lets it reach besides.
    pub networks: Vec<Prefix>,
    pub vlans: Vec<u16>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            vlans: vec![UNTAGGED],
            ..Self::CLOSED
        }
    }
}

impl Rules {
    /// No frame passes, since none is on an allowed VLAN.
    pub const CLOSED: Self = Self {
        addresses: Vec::new(),
        macs: Vec::new(),
        peers: Vec::new(),
        networks: Vec::new(),
        vlans: Vec::new(),
    };

    /// The same rules with each list sorted and free of repeats, if they are within the limits.
    pub fn checked(mut self) -> Result<Self, RulesError> {
        tidy(&mut self.addresses, "addresses", MAX_ADDRESSES)?;
        tidy(&mut self.macs, "macs", MAX_MACS)?;
        tidy(&mut self.peers, "peers", MAX_PEERS)?;
        tidy(&mut self.networks, "networks", MAX_NETWORKS)?;
        tidy(&mut self.vlans, "vlans", MAX_VLANS)?;
        if let Some(&vlan) = self.vlans.last().filter(|&&vlan| vlan > LAST_VLAN) {
            return Err(RulesError::Vlan(vlan));
        }
        let mut addresses = self.peers.iter().map(|peer| peer.address);
        if let Some(address) = addresses.find(|it| it.is_multicast() || it.is_unspecified()) {
            return Err(RulesError::Peer(address));
        }
        let mut macs = self.peers.iter().map(|peer| &peer.mac).chain(&self.macs);
        match macs.find(|mac| mac.0[0] & 1 == 1) {
            Some(&mac) => Err(RulesError::Mac(mac)),
            None => Ok(self),
        }
    }
}

fn tidy<T: Ord>(items: &mut Vec<T>, list: &'static str, limit: usize) -> Result<(), RulesError> {
    let count = items.len();
    if count > limit {
        return Err(RulesError::TooMany { list, count, limit });
    }
    items.sort_unstable();
    items.dedup();
    Ok(())
}

/// A fence's [checked](Rules::checked) rules at one time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    /// It starts at 1, and rises with each change.
    pub epoch: u64,
    pub rules: Rules,
}

impl Edition {
    /// In force before the first rules, and once the deployment is revoked.
    pub const CLOSED: Self = Self {
        epoch: 0,
        rules: Rules::CLOSED,
    };

    /// The bytes of an [`Object::Rules`](crate::Object::Rules), unless the rules are past the limits.
    pub fn encode(&self) -> Option<Box<[u8; CHUNK_BYTES]>> {
        let mut object = vec![0; CHUNK_BYTES];
        postcard::to_slice(self, &mut object).ok()?;
        object.try_into().ok()
    }

    pub fn decode(object: &[u8; CHUNK_BYTES]) -> Option<Self> {
        let Self { epoch, rules } = postcard::from_bytes(object).ok()?;
        let rules = rules.checked().ok()?;
        Some(Self { epoch, rules })
    }
}

/// A fenced hypervisor's own account of its fence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceStatus {
    /// That of the rules in force.
    pub epoch: u64,
    pub drops: Drops,
    pub guards: Guards,
}

/// The frames that were dropped since the hypervisor started. All but the last were the guest's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drops {
    /// From a MAC address that is not the instance's.
    pub source_mac: u64,
    /// From, or claiming, an address that is not the instance's.
    pub source_address: u64,
    /// To neither a peer nor an allowed network.
    pub destination: u64,
    pub vlan: u64,
    /// Of a kind that no rule can allow, such as a router's advertisement.
    pub protocol: u64,
    /// Too short or too odd to be judged.
    pub malformed: u64,
    /// For the guest, from outside its fence.
    pub inbound: u64,
}

impl Drops {
    pub fn by_reason(&self) -> [(&'static str, u64); 7] {
        [
            ("source_mac", self.source_mac),
            ("source_address", self.source_address),
            ("destination", self.destination),
            ("vlan", self.vlan),
            ("protocol", self.protocol),
            ("malformed", self.malformed),
            ("inbound", self.inbound),
        ]
    }
}

/// Which of the platform's optional guards stand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guards {
    /// The guest cannot write to the firmware's flash.
    pub flash: bool,
    /// No DMA that the guest programs reaches the hypervisor's memory.
    pub iommu: bool,
}
