//! The modules that this release knows.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use lostwax_common::size::Size;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

/// Each name, with the port that a guest connects to. The order gives them their users, so a new
/// one goes at the end.
const TABLE: [(&str, u32); 1] = [("tables", 7401)];

const QUOTAS: RangeInclusive<u64> = 1 << 20..=1 << 50;

pub(super) const CHANNEL: &str = "channel";

/// A row of the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(usize);

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..TABLE.len()).map(Self)
    }

    pub fn name(self) -> &'static str {
        TABLE[self.0].0
    }

    pub(super) fn port(self) -> u32 {
        TABLE[self.0].1
    }

    /// Among a guest's processes, of which the channel is number 0.
    pub(super) fn number(self) -> u32 {
        self.0 as u32 + 1
    }

    /// Whether the folder has all that it takes to run it.
    pub fn check_installed(self, programs: &Path) -> Result<()> {
        let needed = [CHANNEL, self.name()].map(|name| program(programs, name));
        match needed.iter().find(|it| !it.is_file()) {
            Some(missing) => Err(Error::Conflict(format!(
                "the module {self} needs {}; install it",
                missing.display()
            ))),
            None => Ok(()),
        }
    }
}

pub(super) fn program(programs: &Path, name: &str) -> PathBuf {
    programs.join(format!("lostwax-{name}"))
}

pub fn check_quota(bytes: u64) -> Result<u64, String> {
    let (least, most) = (Size(*QUOTAS.start()), Size(*QUOTAS.end()));
    match QUOTAS.contains(&bytes) {
        true => Ok(bytes),
        false => Err(format!(
            "a quota is from {least} to {most}, and not {}",
            Size(bytes)
        )),
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all().find(|it| it.name() == name).ok_or_else(|| {
            let known = TABLE.map(|it| it.0).join(", ");
            format!("there is no module {name:?} in this release, which has: {known}")
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::config::parsed(from)
    }
}
