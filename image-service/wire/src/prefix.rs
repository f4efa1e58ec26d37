//! An IPv4 or IPv6 network.

use alloc::string::String;
use core::fmt;
use core::net::IpAddr;
use core::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// What is not a [`Prefix`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PrefixError {
    #[error("expected an address or a network, such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/64")]
    Malformed,
    /// Such text often means one host, and taking it for the network would allow far more.
    #[error("the address has bits set beyond its prefix length: give the host or the network")]
    HostBits,
}

/// The addresses that share their first bits. A single address is the longest prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    address: IpAddr,
    length: u8,
}

/// An address's bits, from the top, and how many it has.
fn bits(address: IpAddr) -> (u128, u8) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

impl Prefix {
    pub fn new(address: IpAddr, length: u8) -> Result<Self, PrefixError> {
        let (bits, width) = bits(address);
        if length > width {
            Err(PrefixError::Malformed)
        } else if bits.unbounded_shl(length.into()) != 0 {
            Err(PrefixError::HostBits)
        } else {
            Ok(Self { address, length })
        }
    }

    /// The first address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    pub fn length(&self) -> u8 {
        self.length
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let ((ours, width), (theirs, their_width)) = (bits(self.address), bits(address));
        width == their_width && (ours ^ theirs).leading_zeros() >= self.length.into()
    }
}

impl From<IpAddr> for Prefix {
    fn from(address: IpAddr) -> Self {
        let (_, length) = bits(address);
        Self { address, length }
    }
}

impl FromStr for Prefix {
    type Err = PrefixError;

    fn from_str(text: &str) -> Result<Self, PrefixError> {
        let address = |text: &str| text.parse::<IpAddr>().map_err(|_| PrefixError::Malformed);
        match text.split_once('/') {
            None => address(text).map(Self::from),
            Some((text, length)) => {
                let length = length.parse().map_err(|_| PrefixError::Malformed)?;
                Self::new(address(text)?, length)
            }
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.length)
    }
}

impl Serialize for Prefix {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => to.collect_str(self),
            false => (self.address, self.length).serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Prefix {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let prefix = if from.is_human_readable() {
            String::deserialize(from)?.parse()
        } else {
            let (address, length) = Deserialize::deserialize(from)?;
            Self::new(address, length)
        };
        prefix.map_err(D::Error::custom)
    }
}
