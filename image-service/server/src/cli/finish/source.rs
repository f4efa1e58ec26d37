//! Where the rest of a disk comes from.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use lostwax_store::Store;
use lostwax_wire::{
    BootConfig, Credentials, DeploymentId, MAX_CONFIG_BYTES, MAX_DATAGRAM_BYTES, MacAddress,
};

use super::FinishError;
use crate::cli::Error;
use crate::fleet::{Fleet, Member, Role};
use crate::multicast::Multicast;
use crate::udp;

/// An image service, and what a node would show it.
pub struct Source {
    pub services: Vec<SocketAddr>,
    pub payload_bytes: usize,
    pub credentials: Credentials,
    pub machine: MacAddress,
    /// Set if this process is the service.
    own: Option<(Arc<Fleet>, Arc<Member>)>,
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
            payload_bytes: lostwax_link::payload_bytes(config.mtu),
            credentials: config.credentials,
            machine: config.mac,
            own: None,
        })
    }

    /// This process becomes one more replica, on loopback.
    pub fn from_store(store: Store, id: DeploymentId) -> Result<Self, Error> {
        let fleet = Fleet::start(store, Role::Rescue)?;
        let member = fleet.find(id)?;
        let machine = member.read(|record| record.lifecycle.binding().map(|it| it.machine));
        let machine = machine.ok_or(FinishError::NotStarted)?;
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
        let address = socket.and_then(|it| udp::start(it, fleet.clone(), Multicast::default()));
        Ok(Self {
            services: vec![address.map_err(Error::Runtime)?],
            payload_bytes: MAX_DATAGRAM_BYTES,
            credentials: Credentials {
                deployment: id,
                key: member.key.clone(),
            },
            machine,
            own: Some((fleet, member)),
        })
    }

    /// Where the service is, for a message.
    pub fn place(&self) -> String {
        let services: Vec<_> = self.services.iter().map(ToString::to_string).collect();
        services.join(" or ")
    }

    /// When somebody else last reported on the deployment. Only the store can tell.
    pub fn last_report_of_another(&self) -> Option<SystemTime> {
        let (_, member) = self.own.as_ref()?;
        member.last_report_elsewhere().ok()?
    }

    pub fn close(self) -> Result<(), Error> {
        Ok(self.own.map_or(Ok(()), |(fleet, _)| fleet.stop())?)
    }
}
