//! The operator's file: the inventory, and how to serve it.

mod checks;

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use lostwax_backend::protocol::Limits;
use lostwax_common::size::Size;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::pool::Target;
use crate::{Error, Result, files};
pub(crate) use checks::MAX_SLOTS;
pub use checks::parse_mac;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: String,
    pub listen: SocketAddr,
    pub tls_cert: PathBuf,
    pub tls_key: PathBuf,
    #[serde(default = "defaults::state")]
    pub state: PathBuf,
    #[serde(default = "defaults::runtime")]
    pub runtime: PathBuf,
    /// By default, the one beside this program.
    pub backend: Option<PathBuf>,
    /// The folder of the channel and the modules. By default, that of this program.
    pub programs: Option<PathBuf>,
    #[serde(default = "defaults::first_user")]
    pub first_user: u32,
    #[serde(default)]
    pub firmware_keys: Vec<PathBuf>,
    #[serde(rename = "account")]
    pub accounts: Vec<Account>,
    pub pool: Pool,
    #[serde(default)]
    pub share: Rates,
    #[serde(rename = "slot")]
    pub slots: Vec<Slot>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub name: String,
    #[serde(deserialize_with = "parsed")]
    pub role: Role,
    pub password_file: PathBuf,
}

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    ReadOnly,
    Operator,
    Administrator,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::Operator, Self::Administrator];
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = Self::ALL.into_iter();
        let found = all.find(|role| format!("{role:?}").eq_ignore_ascii_case(text));
        found.ok_or("a role is Administrator, Operator or ReadOnly")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub folder: PathBuf,
    /// What all files together may be promised.
    pub capacity: Option<Bytes>,
    /// This server's own. The same name on another server is other storage.
    #[serde(default)]
    pub targets: Vec<Target>,
    #[serde(default)]
    pub shared_targets: Vec<Target>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    iops: Option<NonZeroU64>,
    disk_bytes: Option<Bytes>,
    packets: Option<NonZeroU64>,
    network_bytes: Option<Bytes>,
}

impl From<Rates> for Limits {
    fn from(rates: Rates) -> Self {
        Self {
            iops: rates.iops,
            disk_bytes: rates.disk_bytes.map(|it| it.0),
            packets: rates.packets,
            network_bytes: rates.network_bytes.map(|it| it.0),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    pub name: String,
    #[serde(deserialize_with = "checks::mac")]
    pub mac: [u8; 6],
    pub volume_size: Bytes,
    /// One of these two.
    pub card: Option<PathBuf>,
    pub vm: Option<Vm>,
    /// And one of these.
    pub tap: Option<String>,
    pub vhost_user: Option<PathBuf>,
    #[serde(default)]
    pub limits: Rates,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vm {
    pub cpus: u32,
    pub memory: Bytes,
    #[serde(default = "defaults::kvm")]
    pub kvm: bool,
    #[serde(default = "defaults::code")]
    pub firmware_code: PathBuf,
    #[serde(default = "defaults::variables")]
    pub firmware_variables: PathBuf,
}

mod defaults {
    use std::path::PathBuf;

    pub fn state() -> PathBuf {
        "/var/lib/lostwax-board".into()
    }

    pub fn runtime() -> PathBuf {
        "/run/lostwax-board".into()
    }

    /// Neither Debian nor systemd gives out the ids from here to 61183.
    pub fn first_user() -> u32 {
        60_900
    }

    pub fn kvm() -> bool {
        true
    }

    pub fn code() -> PathBuf {
        "/usr/share/OVMF/OVMF_CODE_4M.fd".into()
    }

    pub fn variables() -> PathBuf {
        "/usr/share/OVMF/OVMF_VARS_4M.fd".into()
    }
}

/// A number of bytes, or a size such as `"40G"`.
#[derive(Clone, Copy)]
pub struct Bytes(NonZeroU64);

impl Bytes {
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a number of bytes, or a size such as \"40G\"")]
        enum Written {
            Number(u64),
            Text(String),
        }
        let bytes = match Written::deserialize(from)? {
            Written::Number(bytes) => bytes,
            Written::Text(text) => text.parse::<Size>().map_err(D::Error::custom)?.0,
        };
        let bytes = NonZeroU64::new(bytes).map(Self);
        bytes.ok_or_else(|| D::Error::custom("it must be more than 0"))
    }
}

pub(crate) fn parsed<'de, T: FromStr<Err: std::fmt::Display>, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let wrong =
            |cause: String| Error::Invalid(format!("{}: {}", path.display(), cause.trim_end()));
        let config = toml::from_str(&files::read_text(path)?);
        let mut config: Self = config.map_err(|cause| wrong(cause.to_string()))?;
        config.check().map_err(wrong)?;
        let path = std::path::absolute(path).map_err(|cause| wrong(cause.to_string()))?;
        config
            .paths()
            .for_each(|it| *it = path.with_file_name("").join(&it));
        Ok(config)
    }

    /// They are relative to the file.
    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let slots = self.slots.iter_mut().flat_map(|slot| {
            let vm = slot.vm.iter_mut();
            let firmware = vm.flat_map(|vm| [&mut vm.firmware_code, &mut vm.firmware_variables]);
            firmware.chain(&mut slot.card).chain(&mut slot.vhost_user)
        });
        [
            &mut self.tls_cert,
            &mut self.tls_key,
            &mut self.state,
            &mut self.runtime,
            &mut self.pool.folder,
        ]
        .into_iter()
        .chain(&mut self.backend)
        .chain(&mut self.programs)
        .chain(&mut self.firmware_keys)
        .chain(self.accounts.iter_mut().map(|it| &mut it.password_file))
        .chain(slots)
    }
}
