//! What the types of the configuration cannot say.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;

use lostwax_wire::MacAddress;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{Config, Slot};

const MAX_BOARDS: usize = 16;
/// The users of channels and modules follow from it, so it cannot change.
pub const MAX_SLOTS: usize = 64;
const MAX_NAME_BYTES: usize = 63;
const MAX_INTERFACE_BYTES: usize = 15;

/// An address that a NIC can have.
pub fn parse_mac(text: &str) -> Result<[u8; 6], &'static str> {
    let mac = text.parse::<MacAddress>().map(|mac| mac.0).ok();
    let mac = mac.filter(|mac| mac[0] & 1 == 0 && *mac != [0; 6]);
    mac.ok_or("a MAC address is unicast, and written like 52:54:00:12:34:56")
}

pub fn mac<'de, D: Deserializer<'de>>(from: D) -> Result<[u8; 6], D::Error> {
    parse_mac(&String::deserialize(from)?).map_err(D::Error::custom)
}

/// Names go into URLs, paths and Ironic's node names as they are.
fn name(name: &str, longest: usize) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    match starts_well && name.len() <= longest && name.bytes().all(is_plain) {
        true => Ok(()),
        false => Err(format!(
            "{name:?} is not a name: use up to {longest} letters, digits, - and _"
        )),
    }
}

fn distinct<T: Hash + Eq + Debug>(what: &str, all: impl Iterator<Item = T>) -> Result<(), String> {
    let mut seen = HashSet::new();
    all.filter_map(|it| seen.replace(it))
        .next()
        .map_or(Ok(()), |twice| {
            Err(format!("the {what} {twice:?} is there twice"))
        })
}

impl Slot {
    fn check(&self) -> Result<(), String> {
        if self.card.is_some() == self.vm.is_some() {
            return Err("it needs either `card` or `vm`".into());
        }
        if self.tap.is_some() == self.vhost_user.is_some() {
            return Err("it needs either `tap` or `vhost_user`".into());
        }
        if self
            .vm
            .as_ref()
            .is_some_and(|vm| vm.cpus == 0 || vm.memory.get() < 128 << 20)
        {
            return Err("a VM needs a CPU and 128M of memory".into());
        }
        self.tap
            .iter()
            .try_for_each(|tap| name(tap, MAX_INTERFACE_BYTES))
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<(), String> {
        let slots = || self.slots.iter();
        name(&self.name, MAX_NAME_BYTES)?;
        for slot in slots() {
            name(&slot.name, MAX_NAME_BYTES)?;
            slot.check()
                .map_err(|cause| format!("slot {}: {cause}", slot.name))?;
        }
        if slots().filter(|it| it.card.is_some()).count() > MAX_BOARDS || slots().len() > MAX_SLOTS
        {
            return Err(format!(
                "a server has up to {MAX_BOARDS} boards, and {MAX_SLOTS} slots in all"
            ));
        }
        if !(1..=u32::MAX / 2).contains(&self.first_user) {
            return Err("`first_user` must be an id that nobody has, and not root's".into());
        }
        if self.accounts.is_empty() {
            return Err("it needs an [[account]]".into());
        }
        self.accounts
            .iter()
            .try_for_each(|it| name(&it.name, MAX_NAME_BYTES))?;
        distinct("account", self.accounts.iter().map(|it| &it.name))?;
        let targets = self.pool.targets.iter().chain(&self.pool.shared_targets);
        distinct("target", targets.map(ToString::to_string))?;
        distinct("slot", slots().map(|it| it.name.to_ascii_lowercase()))?;
        distinct(
            "MAC address",
            slots().map(|it| MacAddress(it.mac).to_string()),
        )?;
        distinct("tap", slots().flat_map(|it| &it.tap))?;
        distinct(
            "socket",
            slots().flat_map(|it| it.card.iter().chain(&it.vhost_user)),
        )
    }
}
