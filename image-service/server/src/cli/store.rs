//! The options that name a store.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::value_parser;
use lostwax_store::{Settings, Size, Store, is_remote};

use super::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// Where images and deployments are kept: a folder, or s3://BUCKET/PREFIX with the AWS_*
    /// variables
    #[arg(
        long,
        global = true,
        env = "LOSTWAX_STORE",
        value_name = "DIR_OR_S3_URL"
    )]
    store: Option<PathBuf>,
    /// Fail if there is no store, and never make one: for a store that may not be mounted
    #[arg(long, global = true, env = "LOSTWAX_EXISTING_STORE")]
    #[arg(value_parser = BoolishValueParser::new())]
    existing_store: bool,
    /// The most memory to keep chunks in
    #[arg(long, global = true, env = "LOSTWAX_MEMORY_CACHE")]
    #[arg(value_name = "SIZE", default_value = "256MiB")]
    memory_cache: Size,
    /// A local folder for copies of chunks, and for an import until it is uploaded [default for
    /// S3: ~/.cache/lostwax]
    #[arg(long, global = true, env = "LOSTWAX_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most room that those copies take
    #[arg(long, global = true, env = "LOSTWAX_CACHE_SIZE")]
    #[arg(value_name = "SIZE", default_value = "10GiB")]
    cache_size: Size,
    /// Give up when an S3 store has been failing for this long
    #[arg(
        long,
        global = true,
        env = "LOSTWAX_STORE_TIMEOUT",
        value_name = "SECONDS"
    )]
    #[arg(default_value_t = 30, value_parser = value_parser!(u64).range(..=86_400))]
    store_timeout: u64,
}

type Opener = fn(&Path, &Settings) -> Result<Store, lostwax_store::Error>;

impl StoreOptions {
    pub fn open(&self) -> Result<Store, Error> {
        let store = self.connect(Store::open_with)?;
        if !self.store.as_deref().is_some_and(is_remote)
            && let Err(error) = store.ensure_marked()
        {
            eprintln!("lostwax-images: warning: {error}");
        }
        Ok(store)
    }

    /// Makes the store if need be.
    pub fn create(&self) -> Result<Store, Error> {
        self.connect(Store::create_with)
    }

    fn connect(&self, open: Opener) -> Result<Store, Error> {
        let location = self.store.as_deref().ok_or(Error::NoStore)?;
        let usual = || usual_cache_folder().filter(|_| is_remote(location));
        let as_text = |text: std::ffi::OsString| text.into_string().ok();
        let variables =
            env::vars_os().filter_map(|(name, value)| as_text(name).zip(as_text(value)));
        let mut settings = Settings {
            memory_cache_bytes: self.memory_cache.0,
            cache_folder: self.cache_dir.clone().or_else(usual),
            cache_bytes: self.cache_size.0,
            patience: Duration::from_secs(self.store_timeout),
            s3_variables: variables.collect(),
            must_exist: self.existing_store,
        };
        match open(location, &settings) {
            // A service's user often has no home to write to.
            Err(error @ lostwax_store::Error::Cache { .. }) if self.cache_dir.is_none() => {
                eprintln!("lostwax-images: warning: going on with no disk cache: {error}");
                settings.cache_folder = None;
                Ok(open(location, &settings)?)
            }
            opened => Ok(opened?),
        }
    }
}

/// systemd's `CacheDirectory=`, or else the user's.
fn usual_cache_folder() -> Option<PathBuf> {
    let named = |variable| env::split_paths(&env::var_os(variable)?).find(|it| it.is_absolute());
    let users = || named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")));
    named("CACHE_DIRECTORY").or_else(|| Some(users()?.join("lostwax")))
}
