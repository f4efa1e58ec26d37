use std::path::PathBuf;
use std::time::Duration;

use lostwax_store::{Fetcher, ImportError, LocalFiles, Patience};

/// How `import` and `serve` download.
#[derive(Clone, clap::Args)]
pub struct DownloadOptions {
    /// Certificate authorities to trust for downloads besides the system's, in PEM
    #[arg(long, value_name = "FILE")]
    ca_bundle: Vec<PathBuf>,
    /// Logins to OCI registries, as `podman login` or `docker login` writes them
    #[arg(long, value_name = "FILE")]
    pub auth_file: Option<PathBuf>,
    /// How often a download tries again with no new byte in between
    #[arg(long, value_name = "N", default_value_t = Patience::DEFAULT.retries)]
    retries: u32,
    /// How long a server may keep silent before a download tries again
    #[arg(long, value_name = "SECONDS", default_value_t = Patience::DEFAULT.silence.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    stall_timeout: u64,
}

impl DownloadOptions {
    /// Adds to what `fetcher` has. The files are read anew, so that a server sees them change.
    pub fn complete(&self, mut fetcher: Fetcher) -> Result<Fetcher, ImportError> {
        for bundle in &self.ca_bundle {
            fetcher.authorities.add_file(bundle)?;
        }
        if let Some(path) = &self.auth_file {
            fetcher.logins.add_file(&LocalFiles::Any, path)?;
        }
        fetcher.patience = Patience {
            silence: Duration::from_secs(self.stall_timeout),
            retries: self.retries,
        };
        Ok(fetcher)
    }
}

/// What imports through the API may use.
#[derive(Clone, clap::Args)]
#[group(id = "imports")]
#[command(next_help_heading = "Imports")]
pub struct Options {
    /// A folder whose files the API's callers may import. Can be repeated
    #[arg(long, value_name = "DIR")]
    import_from: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) download: DownloadOptions,
}

impl Options {
    pub(super) fn files(&self) -> Result<LocalFiles, ImportError> {
        Ok(LocalFiles::within(&self.import_from)?)
    }
}
