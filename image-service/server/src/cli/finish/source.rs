//! Where the rest of a disk comes from.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use lostwax_store::{Claim, Store};
use lostwax_wire::{
    BootConfig, Credentials, DeploymentId, MAX_CONFIG_BYTES, MAX_DATAGRAM_BYTES, MacAddress,
};

use super::FinishError;
use crate::cli::Error;
use crate::fleet::Fleet;
use crate::udp;

const IP_AND_UDP_HEADER_BYTES: usize = 28;

/// An image service, and what a node would show it.
pub struct Source {
    pub services: Vec<SocketAddr>,
    pub payload_bytes: usize,
    pub credentials: Credentials,
    pub machine: MacAddress,
    /// Set if this process is the service, for a store that had none.
    own: Option<(Arc<Fleet>, Claim)>,
}

impl Source {
    pub fn from_config(path: &Path) -> Result<Self, FinishError> {
        let mut text = Vec::new();
        // One byte more, to tell a file that is too long.
        let read = |file: File| {
            file.take(MAX_CONFIG_BYTES as u64 + 1)
                .read_to_end(&mut text)
        };
        File::open(path)
            .and_then(read)
            .map_err(|cause| FinishError::NoConfig(path.into(), cause))?;
        let config = BootConfig::parse(&text);
        let config = config.map_err(|cause| FinishError::Config(path.into(), cause))?;
        Ok(Self {
            services: config.services().into_iter().map(Into::into).collect(),
            payload_bytes: usize::from(config.mtu) - IP_AND_UDP_HEADER_BYTES,
            credentials: config.credentials,
            machine: config.mac,
            own: None,
        })
    }

    /// A server keeps its deployments in memory, so if the store has one, that must do the work.
    pub fn from_store(store: Store, id: DeploymentId) -> Result<Self, Error> {
        let record = store.deployment(id)?;
        let record = record.ok_or(lostwax_store::Error::NoDeployment(id))?;
        let binding = record.lifecycle.binding();
        let machine = binding.ok_or(FinishError::NotStarted)?.machine;
        let (address, own) = match store.claim() {
            Ok(claim) => {
                let fleet = Arc::new(Fleet::load(store.clone())?);
                let address = udp::start((Ipv4Addr::LOCALHOST, 0).into(), fleet.clone());
                let address = address.map_err(Error::Runtime)?;
                store.announce(&claim, address)?;
                (address, Some((fleet, claim)))
            }
            Err(claimed @ lostwax_store::Error::Claimed(_)) => {
                (reachable(store.server_address()?.ok_or(claimed)?), None)
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Self {
            services: vec![address],
            payload_bytes: MAX_DATAGRAM_BYTES,
            credentials: Credentials {
                deployment: id,
                key: record.key,
            },
            machine,
            own,
        })
    }

    /// Where the service is, for a message.
    pub fn place(&self) -> String {
        let services: Vec<_> = self.services.iter().map(ToString::to_string).collect();
        services.join(" or ")
    }

    /// Whether a hypervisor could be talking to the same service.
    pub fn is_shared(&self) -> bool {
        self.own.is_none()
    }

    pub fn close(self) -> Result<(), Error> {
        Ok(self.own.map_or(Ok(()), |(fleet, _claim)| fleet.save())?)
    }
}

/// Where to find a server on this machine that listens at `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
