//! `LOSTWAX.CFG`, the file on the boot media that tells a hypervisor whom to call.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::iter;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::RangeInclusive;
use core::str::FromStr;

use crate::{Credentials, MAX_SELECTORS, MAX_SERVICES, MacAddress, Selector};

/// The longest file that is read.
pub const MAX_CONFIG_BYTES: usize = 4096;

const STANDARD_MTU: u16 = 1500;

const SETTINGS: [&str; 14] = [
    "version",
    "mode",
    "deployment",
    "key",
    "service",
    "mac",
    "address",
    "gateway",
    "vlan",
    "mtu",
    "hide",
    "fence",
    "share",
    "vectors",
];

/// What is wrong with the file. Values are never quoted, since one of them is the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("it is longer than {MAX_CONFIG_BYTES} bytes")]
    TooLong,
    #[error("it is not UTF-8 text; save it as UTF-8")]
    Encoding,
    #[error("line {0} is not of the form `name = value`")]
    Syntax(usize),
    #[error("line {0} names no known setting")]
    Unknown(usize),
    #[error("`{0}` is set twice")]
    Repeated(&'static str),
    #[error("`{0}` is missing")]
    Missing(&'static str),
    #[error("`{name}` must be {expected}")]
    Invalid {
        name: &'static str,
        expected: &'static str,
    },
    #[error("it is of version {0}, and this hypervisor reads version 1")]
    Version(u32),
    #[error("`service` has {0} addresses, and the limit is {MAX_SERVICES}")]
    TooManyServices(usize),
    #[error("a `service` is outside the subnet of `address`, so `gateway` must be set")]
    NoRoute,
}

/// What the hypervisor was booted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The rest of the file is a [`BootConfig`].
    Deploy,
    /// To report what the machine supports, and write nothing. It needs no other setting. With a
    /// whole [`BootConfig`], the report also goes to the image service.
    Check,
}

impl Mode {
    pub fn of(file: &[u8]) -> Result<Self, ConfigError> {
        match Settings::parse(file)?.0.get("mode") {
            None => Ok(Self::Deploy),
            Some(mode) if mode.eq_ignore_ascii_case("deploy") => Ok(Self::Deploy),
            Some(mode) if mode.eq_ignore_ascii_case("check") => Ok(Self::Check),
            Some(_) => Err(invalid("mode", "`deploy` or `check`")),
        }
    }
}

/// How the management NIC gets its address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    Dhcp,
    Static {
        address: Ipv4Addr,
        prefix: u8,
        gateway: Option<Ipv4Addr>,
    },
}

#[derive(Debug, Clone)]
pub struct BootConfig {
    pub credentials: Credentials,
    pub service: SocketAddrV4,
    /// Its replicas. With `service`, there are at most [`MAX_SERVICES`].
    pub other_services: Vec<SocketAddrV4>,
    pub mac: MacAddress,
    pub addressing: Addressing,
    /// The 802.1Q tag of all management traffic.
    pub vlan: Option<u16>,
    /// The longest IP packet that the whole path to every service carries.
    pub mtu: u16,
    /// The devices that a resident hypervisor keeps from the OS, since they could not move with it.
    pub hide: Vec<Selector>,
    /// The guest's frames pass a fence, and it never runs without one.
    pub fence: bool,
    /// The management NIC is also the guest's.
    pub share: bool,
    /// Whether bulk data goes through vector registers. By default it does where that is faster.
    pub vectors: Option<bool>,
}

impl BootConfig {
    pub fn parse(file: &[u8]) -> Result<Self, ConfigError> {
        let settings = Settings::parse(file)?;
        let mut services = settings.services()?;
        let mtu = settings.number("mtu", 1280..=9000, "a number from 1280 to 9000")?;
        let fence = settings.flag("fence")?.unwrap_or(false);
        let share = settings.flag("share")?.unwrap_or(false);
        if fence && share {
            return Err(invalid(
                "share",
                "left out with a fence, which needs a NIC of its own",
            ));
        }
        Ok(Self {
            credentials: Credentials {
                deployment: settings.get("deployment", "32 hexadecimal digits")?,
                key: settings.get("key", "64 hexadecimal digits")?,
            },
            mac: settings.get("mac", "a MAC address")?,
            addressing: settings.addressing(&services)?,
            service: services.remove(0),
            other_services: services,
            vlan: settings.number("vlan", 1..=4094, "a number from 1 to 4094")?,
            mtu: mtu.unwrap_or(STANDARD_MTU),
            hide: settings.hidden()?,
            fence,
            share,
            vectors: settings.flag("vectors")?,
        })
    }

    /// For check mode, which needs none: `None` if the file names no deployment.
    pub fn parse_optional(file: &[u8]) -> Result<Option<Self>, ConfigError> {
        let is_named = Settings::parse(file)?.0.contains_key("deployment");
        is_named.then(|| Self::parse(file)).transpose()
    }

    pub fn services(&self) -> Vec<SocketAddrV4> {
        let others = self.other_services.iter().copied();
        iter::once(self.service).chain(others).collect()
    }

    /// The file that [`parse`](Self::parse) reads as this. It holds the key.
    pub fn to_text(&self) -> String {
        let Credentials { deployment, key } = &self.credentials;
        let key = key.expose().map(|byte| format!("{byte:02x}"));
        let services: Vec<_> = self.services().iter().map(ToString::to_string).collect();
        let mut lines = vec![
            "version = 1\n".into(),
            format!("deployment = {deployment}\n"),
            format!("key = {}\n", key.concat()),
            format!("service = {}\n", services.join(", ")),
            format!("mac = {}\n", self.mac),
        ];
        match self.addressing {
            Addressing::Dhcp => lines.push("address = dhcp\n".into()),
            Addressing::Static {
                address,
                prefix,
                gateway,
            } => {
                lines.push(format!("address = {address}/{prefix}\n"));
                lines.extend(gateway.map(|gateway| format!("gateway = {gateway}\n")));
            }
        }
        lines.extend(self.vlan.map(|vlan| format!("vlan = {vlan}\n")));
        lines.push(format!("mtu = {}\n", self.mtu));
        if !self.hide.is_empty() {
            let hide: Vec<_> = self.hide.iter().map(ToString::to_string).collect();
            lines.push(format!("hide = {}\n", hide.join(", ")));
        }
        // An older hypervisor refuses these names, so they are written only where they count.
        lines.extend(self.fence.then(|| "fence = yes\n".into()));
        lines.extend(self.share.then(|| "share = yes\n".into()));
        lines.extend(self.vectors.map(|wanted| match wanted {
            true => "vectors = yes\n".into(),
            false => "vectors = no\n".into(),
        }));
        lines.concat()
    }
}

struct Settings<'a>(BTreeMap<&'static str, &'a str>);

impl<'a> Settings<'a> {
    fn parse(file: &'a [u8]) -> Result<Self, ConfigError> {
        if file.len() > MAX_CONFIG_BYTES {
            return Err(ConfigError::TooLong);
        }
        let text = str::from_utf8(file).ok().filter(|t| !t.contains('\0'));
        let text = text.ok_or(ConfigError::Encoding)?;
        let mut values = BTreeMap::new();
        let mut unknown = None;
        let lines = text.trim_start_matches('\u{feff}').lines();
        for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r'))) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            let (name, value) = line.split_once('=').ok_or(ConfigError::Syntax(number))?;
            match SETTINGS
                .iter()
                .find(|s| s.eq_ignore_ascii_case(name.trim()))
            {
                Some(&name) if values.insert(name, value.trim()).is_some() => {
                    return Err(ConfigError::Repeated(name));
                }
                Some(_) => {}
                None => unknown = unknown.or(Some(number)),
            }
        }
        // A later version explains an unknown setting, so it is the better thing to report.
        let settings = Self(values);
        match (settings.get("version", "a number"), unknown) {
            (Ok(version), _) if version != 1 => Err(ConfigError::Version(version)),
            (_, Some(line)) => Err(ConfigError::Unknown(line)),
            (version, None) => version.map(|_| settings),
        }
    }

    fn get<T: FromStr>(
        &self,
        name: &'static str,
        expected: &'static str,
    ) -> Result<T, ConfigError> {
        let value = self.0.get(name).ok_or(ConfigError::Missing(name))?;
        value.parse().map_err(|_| invalid(name, expected))
    }

    fn number(
        &self,
        name: &'static str,
        range: RangeInclusive<u16>,
        expected: &'static str,
    ) -> Result<Option<u16>, ConfigError> {
        let number = self.0.get(name).map(|text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or(invalid(name, expected))
        });
        number.transpose()
    }

    fn flag(&self, name: &'static str) -> Result<Option<bool>, ConfigError> {
        match self.0.get(name) {
            None => Ok(None),
            Some(text) if text.eq_ignore_ascii_case("no") => Ok(Some(false)),
            Some(text) if text.eq_ignore_ascii_case("yes") => Ok(Some(true)),
            Some(_) => Err(invalid(name, "`yes` or `no`")),
        }
    }

    /// At least one. Commas or spaces part them.
    fn services(&self) -> Result<Vec<SocketAddrV4>, ConfigError> {
        let refusal = |expected| invalid("service", expected);
        let malformed = refusal("an IPv4 address and a port, or several with commas between");
        let list = self.0.get("service");
        let items = list.ok_or(ConfigError::Missing("service"))?;
        let mut services = Vec::new();
        for item in items.split(',').flat_map(str::split_whitespace) {
            let service: SocketAddrV4 = item.parse().map_err(|_| malformed.clone())?;
            if !is_host(*service.ip()) || service.port() == 0 {
                return Err(refusal("the address of one host, and a port"));
            } else if services.contains(&service) {
                return Err(refusal("a list that has no address twice"));
            }
            services.push(service);
        }
        match services.len() {
            0 => Err(malformed),
            1..=MAX_SERVICES => Ok(services),
            count => Err(ConfigError::TooManyServices(count)),
        }
    }

    fn hidden(&self) -> Result<Vec<Selector>, ConfigError> {
        let list = self.0.get("hide").copied().unwrap_or_default();
        let items = list.split(',').flat_map(str::split_whitespace);
        let hidden: Option<Vec<_>> = items.map(|item| item.parse().ok()).collect();
        hidden.filter(|it| it.len() <= MAX_SELECTORS).ok_or(invalid(
            "hide",
            "up to 16 devices, each `usb`, `vga`, like 1a03:2000 or like 00:1f.2",
        ))
    }

    fn addressing(&self, services: &[SocketAddrV4]) -> Result<Addressing, ConfigError> {
        let address = self.0.get("address");
        let Some(address) = address.filter(|text| !text.eq_ignore_ascii_case("dhcp")) else {
            return match self.0.contains_key("gateway") {
                true => Err(invalid("gateway", "left out with DHCP")),
                false => Ok(Addressing::Dhcp),
            };
        };
        let (address, prefix): (Ipv4Addr, u8) = address
            .split_once('/')
            .and_then(|(address, prefix)| Some((address.parse().ok()?, prefix.parse().ok()?)))
            .filter(|&(address, prefix)| is_host(address) && prefix <= 32)
            .ok_or(invalid("address", "`dhcp`, or like 192.0.2.10/24"))?;
        let is_near = |other: Ipv4Addr| {
            (address.to_bits() ^ other.to_bits()).leading_zeros() >= u32::from(prefix)
        };
        let gateway = self.0.get("gateway").map(|text| {
            let gateway = text.parse().ok();
            gateway
                .filter(|&gateway| is_host(gateway) && is_near(gateway))
                .ok_or(invalid("gateway", "a router in the subnet of `address`"))
        });
        if gateway.is_none() && !services.iter().all(|service| is_near(*service.ip())) {
            return Err(ConfigError::NoRoute);
        }
        Ok(Addressing::Static {
            address,
            prefix,
            gateway: gateway.transpose()?,
        })
    }
}

fn invalid(name: &'static str, expected: &'static str) -> ConfigError {
    ConfigError::Invalid { name, expected }
}

fn is_host(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_multicast() || address.is_broadcast())
}
