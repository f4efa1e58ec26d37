//! The command line.

mod draft;
mod error;
mod finish;
mod get;
mod progress;
mod serve;
mod store;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use indicatif::HumanBytes;
use lostwax_store::{Checksum, Image, ImageName, ImportError, Phase, Progress, Source};
use serde_json::{Value, json};

use crate::imports::ImageStatus;
use error::Error;
use progress::Bar;
use store::StoreOptions;

/// Imports disk images, and streams them to the nodes that Lostwax deploys.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:
  lostwax-images --store /var/lib/lostwax import debian.qcow2 --name debian
  lostwax-images --store /var/lib/lostwax serve --wire 192.0.2.1:7470 --token-file token"
)]
pub struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    store: StoreOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the HTTP API to operators, and disk views to nodes
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax serve --wire 192.0.2.1:7470 --token-file token")]
    Serve(serve::Options),
    /// Import a raw or qcow2 disk image
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax import debian.qcow2 --name debian \\
      --checksum sha256:DIGEST")]
    Import {
        /// A file, or an http or https URL
        source: PathBuf,
        /// The name to deploy it by
        #[arg(long)]
        name: ImageName,
        /// The source's md5, sha256 or sha512 digest, alone or as ALGORITHM:DIGEST
        #[arg(long)]
        checksum: Option<Checksum>,
    },
    /// Write an image out as a raw disk
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax get debian debian.raw")]
    Get {
        /// The image's name
        name: ImageName,
        /// The file to make or replace
        file: PathBuf,
    },
    /// Complete a half-filled disk, from a rescue system with no hypervisor
    #[command(after_help = "Example:
  lostwax-images finish /dev/nvme0n1 --config LOSTWAX.CFG
  lostwax-images --store /var/lib/lostwax finish disk.raw --deployment ID")]
    Finish(finish::Options),
    /// List the images
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax list --json")]
    List,
    /// Remove an image that no deployment uses
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax remove debian")]
    Remove {
        /// The image's name
        name: ImageName,
    },
}

/// Prints a command's result in the form that was asked for.
#[derive(Clone, Copy)]
struct Output {
    json: bool,
}

impl Output {
    fn print(self, json: &Value, text: &str) -> Result<(), Error> {
        let printed = match self.json {
            true => writeln!(io::stdout(), "{json}"),
            false => writeln!(io::stdout(), "{text}"),
        };
        printed.map_err(Error::Output)
    }
}

impl Cli {
    pub fn run(self) -> Result<(), Error> {
        let store = &self.store;
        let output = Output { json: self.json };
        match self.command {
            Command::Serve(options) => serve::run(store, &options, output),
            Command::Import {
                source,
                name,
                checksum,
            } => import(store, &source, &name, checksum.as_ref(), output),
            Command::Get { name, file } => get::run(&store.open()?, &name, &file, output),
            Command::Finish(options) => finish::run(store, &options, output),
            Command::List => list(store.open()?.images()?, output),
            Command::Remove { name } => {
                store.open()?.remove_image(&name)?;
                output.print(&json!({"removed": name}), &format!("Removed {name}."))
            }
        }
    }
}

fn open(source: &Path) -> Result<Source, ImportError> {
    match source.to_str().filter(|text| text.contains("://")) {
        Some(url) => Source::download(&url.parse()?),
        None => Source::file(source),
    }
}

fn import(
    store: &StoreOptions,
    source: &Path,
    name: &ImageName,
    checksum: Option<&Checksum>,
    output: Output,
) -> Result<(), Error> {
    let source = open(source)?;
    let mut bar = Bar::default();
    let mut show = |Progress { phase, done, total }| match phase {
        Phase::Reading => bar.show("Reading", done, total),
        Phase::Decoding => bar.show("Decoding", done, total),
    };
    let imported = store.create()?.import(name, source, checksum, &mut show)?;
    drop(bar);
    let image = imported.image;
    let (size, data) = (HumanBytes(image.size), HumanBytes(image.data_bytes));
    let text = match imported.is_new {
        true => format!("Imported {name}: a disk of {size}, with {data} of data."),
        false => format!("{name} was already there, with the same content."),
    };
    output.print(&json!(ImageStatus::from(image)), &text)
}

fn list(images: Vec<Image>, output: Output) -> Result<(), Error> {
    let names = images.iter().map(|image| image.name.to_string().len());
    let width = names.fold("NAME".len(), usize::max);
    let row = |name: &str, [size, data, profile]: [String; 3]| {
        format!("{name:width$}  {size:>11}  {data:>11}  {profile:>11}")
    };
    let human = |bytes: Option<u64>| bytes.map_or("-".into(), |it| HumanBytes(it).to_string());
    let mut rows = vec![row("NAME", ["SIZE", "DATA", "PROFILE"].map(String::from))];
    rows.extend(images.iter().map(|image| {
        let sizes = [
            Some(image.size),
            Some(image.data_bytes),
            image.profile_bytes(),
        ];
        row(&image.name.to_string(), sizes.map(human))
    }));
    let images: Vec<_> = images.into_iter().map(ImageStatus::from).collect();
    output.print(&json!({"images": images}), &rows.join("\n"))
}
