//! The guest's writes to pages that are only [watched](crate::residence::watch).

use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::emulate::{self, Device, Later, Stop};
use lostwax_x86::state::GuestState;

use super::memory::{Page, setback};
use super::{Context, Setback};
use crate::machine::memory::Ram;
use crate::machine::vectors::GuestVectors;
use crate::platform::Platform;
use crate::residence::errand;
use crate::residence::watch::Watcher;

impl Context {
    pub(super) fn access_watched(
        &mut self,
        state: &mut GuestState,
        address: GuestPhys,
        watcher: Watcher,
    ) -> Result<u8, Setback> {
        let is_ram = |home: &crate::transfer::Home| home.has_ram_at(address.0);
        let mut page = match Platform::get().home.as_ref().is_some_and(is_ram) {
            true => Watched::Memory,
            false => Watched::Registers(Page::at(address)),
        };
        let (rip, mut vectors) = (state.rip, GuestVectors(state.cr4));
        let result = emulate::access_memory(state, &Ram, address, &mut page, &mut vectors);
        result.map_err(|stop| match stop {
            Stop::Unsupported { .. } => {
                errand::lose_watch(watcher);
                Setback::Retry
            }
            _ => setback(stop, rip, address.0),
        })
    }
}

enum Watched {
    Memory,
    Registers(Page),
}

impl Device for Watched {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        let mut bytes = [0; 8];
        match self {
            Self::Registers(page) => return page.load(at, width),
            // No page of anything else is watched.
            Self::Memory => Ram
                .read(GuestPhys(at), &mut bytes[..width.into()])
                .unwrap_or(()),
        }
        Ok(u64::from_le_bytes(bytes))
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        errand::watched_write(GuestPhys(at), width, value, |value| match self {
            Self::Registers(page) => page.store(at, width, value).unwrap_or(()),
            Self::Memory => Ram
                .write(GuestPhys(at), &value.to_le_bytes()[..width.into()])
                .unwrap_or(()),
        });
        Ok(())
    }
}
