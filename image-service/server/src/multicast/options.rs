//! What `serve` is told about multicast.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::str::FromStr;

use super::sender::Outlet;

/// Each group that is in use takes a thread.
const MIN_PREFIX: u32 = 24;

#[derive(clap::Args)]
#[group(id = "multicast-options")]
#[command(next_help_heading = "Multicast")]
pub struct Options {
    /// Let nodes that copy one image at the same time share multicast. Each image in use takes one
    /// address, so give a range, such as 239.76.87.0/28:7472
    #[arg(long, value_name = "GROUP[/PREFIX]:PORT")]
    multicast: Option<Groups>,
    /// One more than the number of routers that multicast may cross
    #[arg(long, value_name = "HOPS", default_value_t = 1, requires = "multicast",
          value_parser = clap::value_parser!(u8).range(1..))]
    multicast_ttl: u8,
    /// The most that one group is sent: no more than the slowest node's port takes
    #[arg(long, value_name = "MBIT/S", default_value_t = 1000, requires = "multicast",
          value_parser = clap::value_parser!(u32).range(10..=400_000))]
    multicast_rate: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    #[error("multicast needs IPv4, and --wire is {0}; give --wire an IPv4 address")]
    NotIpv4(SocketAddr),
    #[error("cannot send multicast: {0}; give --wire an address of this machine")]
    Socket(io::Error),
}

impl Options {
    pub(super) fn groups(&self) -> Option<impl Iterator<Item = SocketAddrV4> + use<>> {
        let Groups { first, count } = self.multicast?;
        let address = move |n| Ipv4Addr::from_bits(first.ip().to_bits() + n);
        Some((0..count).map(move |n| SocketAddrV4::new(address(n), first.port())))
    }

    pub(super) fn outlet(&self, wire: SocketAddr) -> Result<Outlet, OptionsError> {
        let SocketAddr::V4(source) = wire else {
            return Err(OptionsError::NotIpv4(wire));
        };
        Outlet::open(*source.ip(), self.multicast_ttl, self.multicast_rate)
            .map_err(OptionsError::Socket)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Groups {
    first: SocketAddrV4,
    count: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum GroupsError {
    #[error("expected an IPv4 group and a port, as in 239.76.87.1:7472 or 239.76.87.0/28:7472")]
    Malformed,
    #[error("{0} is no multicast address; use one in 239.0.0.0/8")]
    NotMulticast(Ipv4Addr),
    #[error("switches send 224.0.0.0/24 to every port; use an address in 239.0.0.0/8")]
    Flooded,
    #[error("232.0.0.0/8 needs IGMPv3, and nodes speak IGMPv2; use an address in 239.0.0.0/8")]
    SourceSpecific,
    #[error("the prefix must be from {MIN_PREFIX} to 32")]
    Prefix,
    #[error("the range does not begin at this address; it begins at {0}")]
    Unaligned(Ipv4Addr),
}

impl FromStr for Groups {
    type Err = GroupsError;

    fn from_str(text: &str) -> Result<Self, GroupsError> {
        let (range, port) = text.split_once(':').ok_or(GroupsError::Malformed)?;
        let (address, prefix) = range.split_once('/').unwrap_or((range, "32"));
        let (Ok(address), Ok(prefix), Ok(port @ 1..)) =
            (address.parse::<Ipv4Addr>(), prefix.parse(), port.parse())
        else {
            return Err(GroupsError::Malformed);
        };
        if !(MIN_PREFIX..=Ipv4Addr::BITS).contains(&prefix) {
            return Err(GroupsError::Prefix);
        }
        let count = 1 << (Ipv4Addr::BITS - prefix);
        let start = Ipv4Addr::from_bits(address.to_bits() / count * count);
        match address.octets() {
            _ if !address.is_multicast() => Err(GroupsError::NotMulticast(address)),
            [224, 0, 0, _] => Err(GroupsError::Flooded),
            [232, ..] => Err(GroupsError::SourceSpecific),
            _ if start != address => Err(GroupsError::Unaligned(start)),
            _ => Ok(Self {
                first: SocketAddrV4::new(address, port),
                count,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(text: &str) -> Result<Vec<String>, GroupsError> {
        let options = Options {
            multicast: Some(text.parse()?),
            multicast_ttl: 1,
            multicast_rate: 1000,
        };
        Ok(options.groups().unwrap().map(|it| it.to_string()).collect())
    }

    #[test]
    fn a_group_or_a_range_gives_its_addresses() {
        assert_eq!(groups("239.1.2.3:9").unwrap(), ["239.1.2.3:9"]);
        let last_two = ["239.255.255.254:9", "239.255.255.255:9"];
        assert_eq!(groups("239.255.255.254/31:9").unwrap(), last_two);
        assert_eq!(groups("239.1.2.0/24:9").unwrap().len(), 256);
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        use GroupsError::*;
        for (text, error) in [
            ("239.1.2.3", Malformed),
            ("239.1.2.3:0", Malformed),
            ("239.1.2.3:70000", Malformed),
            ("[ff02::1]:9", Malformed),
            ("10.0.0.1:9", NotMulticast([10, 0, 0, 1].into())),
            ("224.0.0.251:9", Flooded),
            ("232.1.1.1:9", SourceSpecific),
            ("239.0.0.0/8:9", Prefix),
            ("239.0.0.0/33:9", Prefix),
            ("239.1.2.19/28:9", Unaligned([239, 1, 2, 16].into())),
        ] {
            assert_eq!(groups(text), Err(error), "{text}");
        }
    }
}
