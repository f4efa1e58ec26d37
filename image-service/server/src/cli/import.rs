//! `import`: one source into the store.

use std::io;
use std::path::PathBuf;

use indicatif::HumanBytes;
use lostwax_store::{
    Access, DiskFormat, Fetcher, ImageName, Import, ImportError, Location, Logins, Phase, Progress,
};
use serde_json::json;
use tracing::Level;

use super::words::count;
use super::{Bar, Error, Output, StoreOptions};
use crate::imports::{DownloadOptions, ImageStatus};

// What may hold a secret is taken as plain text, since clap quotes a value that it cannot parse.
#[derive(clap::Args)]
pub struct Options {
    /// A file, `-` for standard input, or an http://, https://, oci:// or file:// URL
    source: PathBuf,
    /// The name to deploy it by
    #[arg(long)]
    name: ImageName,
    /// The source's digest, alone or as ALGORITHM:DIGEST, or a checksum file's path or URL
    #[arg(long, value_name = "DIGEST|FILE|URL")]
    checksum: Option<String>,
    /// Refuse the image unless it has this format: raw, qcow2, vmdk, vhd or vhdx
    #[arg(long)]
    format: Option<DiskFormat>,
    /// The project that the image belongs to
    #[arg(long)]
    owner: Option<String>,
    /// Let only the owner deploy it
    #[arg(long, requires = "owner")]
    private: bool,
    /// A header for the source's server, or a file with one on each line. Can be repeated
    #[arg(long, value_name = "NAME: VALUE|@FILE", help_heading = "Downloads")]
    header: Vec<String>,
    /// Ask an OCI registry without TLS
    #[arg(long, help_heading = "Downloads")]
    plain_http: bool,
    #[command(flatten, next_help_heading = "Downloads")]
    download: DownloadOptions,
}

impl Options {
    fn fetcher(&self, source: &Location) -> Result<Fetcher, ImportError> {
        let mut fetcher = Fetcher {
            plain_http: self.plain_http,
            ..Fetcher::default()
        };
        for header in &self.header {
            match header.strip_prefix('@') {
                Some(path) => fetcher.headers.add_file(path.as_ref())?,
                None => fetcher.headers.add_line(header)?,
            }
        }
        if matches!(source, Location::Registry(_)) && self.download.auth_file.is_none() {
            fetcher.logins = Logins::usual()?;
        }
        self.download.complete(fetcher)
    }

    fn open(self) -> Result<Import, ImportError> {
        let location = match self.source.to_str() {
            Some(text) => text.parse()?,
            None => Location::File(self.source.clone()),
        };
        let fetcher = self.fetcher(&location)?;
        let (owner, private) = (self.owner, self.private);
        let access = Access { owner, private };
        access.check().map_err(lostwax_store::Error::from)?;
        let checksum = self
            .checksum
            .map(|it| fetcher.checksum(&it.parse()?, &location));
        let checksum = checksum.transpose()?;
        Ok(Import {
            name: self.name,
            source: fetcher.open(&location, checksum.as_ref())?,
            checksum,
            format: self.format,
            access,
        })
    }
}

pub fn run(store: &StoreOptions, options: Options, output: Output) -> Result<(), Error> {
    // A download says when it tries again.
    let warnings = tracing_subscriber::fmt().with_max_level(Level::WARN);
    warnings
        .with_writer(io::stderr)
        .with_target(false)
        .without_time()
        .init();
    let import = options.open()?;
    let mut bar = Bar::default();
    let mut show = |Progress { phase, done, total }| match phase {
        Phase::Reading => bar.show("Reading", done, total),
        Phase::Decoding => bar.show("Decoding", done, total),
        Phase::Uploading => bar.show("Uploading", done, total),
    };
    let imported = store.create()?.import_with(import, &mut show)?;
    drop(bar);
    let (image, name) = (&imported.image, &imported.image.name);
    let (size, data) = (HumanBytes(image.size), HumanBytes(image.data_bytes));
    let cost = imported.cost;
    let (new, shared) = (HumanBytes(cost.new_bytes), HumanBytes(cost.shared_bytes));
    let text = match (imported.is_new, cost.new_chunks) {
        (true, _) => format!(
            "Imported {name}: a disk of {size}, with {data} of data. \
             Stored {new} that is new, and shared {shared}."
        ),
        (false, 0) => format!("{name} was already there, with the same content."),
        (false, chunks) => format!(
            "{name} was already there, with the same content. Repaired {}.",
            count(chunks, "chunk")
        ),
    };
    output.print(&json!(ImageStatus::from(imported.image)), &text)
}
