//! Images for tools that exist: read-only NBD and plain AoE.
//!
//! Neither protocol says who is asking. So nothing is served unless both the listener and the
//! image's export were turned on.

mod aoe;
mod catalog;
mod disk;
#[cfg(test)]
mod memory;
mod meters;
mod nbd;
mod offer;
mod read_ahead;

use std::io;
use std::net::SocketAddr;

use lostwax_store::Store;

use catalog::Catalog;

#[derive(clap::Args)]
#[group(id = "exports")]
#[command(next_help_heading = "Exports (see `lostwax-images export --help`)")]
pub struct Options {
    /// Where NBD clients reach the exported images; NBD's own port is 10809
    #[arg(long, value_name = "IP:PORT")]
    nbd: Option<SocketAddr>,
    /// The network interface on which AoE initiators reach them; needs CAP_NET_RAW
    #[arg(long, value_name = "INTERFACE")]
    aoe: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot listen on {0}: {1}; give --nbd an address of this machine, with a port that is free"
    )]
    Nbd(SocketAddr, io::Error),
    #[error("cannot serve AoE on {0}: {1}")]
    Aoe(String, aoe::LinkError),
    #[error("cannot watch the exports: {0}; check the limit on threads")]
    Threads(io::Error),
}

/// Where exports are served.
#[derive(Default)]
pub struct Listeners {
    pub nbd: Option<SocketAddr>,
    pub aoe: Option<String>,
}

impl std::fmt::Display for Listeners {
    /// A sentence for each, after a space.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(address) = self.nbd {
            write!(f, " NBD is at {address}.")?;
        }
        if let Some(interface) = &self.aoe {
            write!(f, " AoE is on {interface}.")?;
        }
        Ok(())
    }
}

/// Serves until the process ends.
pub fn start(Options { nbd, aoe }: &Options, store: &Store) -> Result<Listeners, StartError> {
    let mut listeners = Listeners::default();
    if nbd.is_none() && aoe.is_none() {
        return Ok(listeners);
    }
    let catalog = Catalog::watch(store.clone(), nbd.is_some(), aoe.is_some());
    let catalog = catalog.map_err(StartError::Threads)?;
    if let Some(address) = *nbd {
        let started = nbd::start(address, catalog.clone());
        listeners.nbd = Some(started.map_err(|cause| StartError::Nbd(address, cause))?);
    }
    if let Some(interface) = aoe {
        let started = aoe::start(interface, catalog);
        started.map_err(|cause| StartError::Aoe(interface.clone(), cause))?;
        listeners.aoe = Some(interface.clone());
    }
    Ok(listeners)
}
