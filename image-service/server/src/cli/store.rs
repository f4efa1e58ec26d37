//! The options that name a store.

use std::path::{Path, PathBuf};

use lostwax_store::{Settings, Size, Store};

use super::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// The folder that holds images and deployments
    #[arg(long, global = true, env = "LOSTWAX_STORE", value_name = "DIR")]
    store: Option<PathBuf>,
    /// The most memory to keep chunks in
    #[arg(long, global = true, env = "LOSTWAX_MEMORY_CACHE")]
    #[arg(value_name = "SIZE", default_value = "256MiB")]
    memory_cache: Size,
}

impl StoreOptions {
    pub fn open(&self) -> Result<Store, Error> {
        Ok(Store::open_with(self.location()?, &self.settings())?)
    }

    /// Makes the store if need be.
    pub fn create(&self) -> Result<Store, Error> {
        Ok(Store::create_with(self.location()?, &self.settings())?)
    }

    fn location(&self) -> Result<&Path, Error> {
        self.store.as_deref().ok_or(Error::NoStore)
    }

    fn settings(&self) -> Settings {
        Settings {
            memory_cache_bytes: self.memory_cache.0,
        }
    }
}
