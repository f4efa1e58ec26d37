//! The command line.

mod access;
mod backup;
mod checkpoints;
mod deploy;
mod deployments;
mod draft;
mod error;
mod export;
mod fence;
mod finish;
mod gc;
mod get;
mod import;
mod list;
mod progress;
mod restore;
mod serve;
mod signals;
mod store;
mod verify;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use lostwax_store::{ImageName, Unreadable};
use lostwax_wire::DeploymentId;
use serde_json::{Value, json};

use crate::damaged::with_damaged;
pub use error::Error;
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
    /// Import a disk image from a file, a web server or an OCI registry
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax import debian.qcow2 --name debian \\
      --checksum SHA512SUMS
  lostwax-images --store /var/lib/lostwax import oci://registry.example.org/os:13 --name os")]
    Import(import::Options),
    /// Write an image out as a raw disk
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax get debian debian.raw")]
    Get {
        /// The image's name
        name: ImageName,
        /// The file to make or replace, a device to overwrite, or `-` for standard output
        file: PathBuf,
    },
    /// Let anyone read an image by NBD or AoE, withdraw that, or list the exports
    Export(export::Options),
    /// Create a deployment without OpenStack, and write its boot ISO or iPXE script
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax deploy debian --mac 52:54:00:12:34:56 \\
      --service 192.0.2.1:7470 --iso node.iso")]
    Deploy(deploy::Options),
    /// List the deployments, with their progress
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax deployments")]
    Deployments,
    /// Show a deployment's fence and what it has dropped, or replace its rules
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax fence ID rules.json")]
    Fence(fence::Options),
    /// Let the hypervisor of a complete deployment leave, be it resident or not
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax release ID --wait")]
    Release(deployments::Release),
    /// End a deployment. A disk that is not complete by then never will be
    #[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax revoke ID")]
    Revoke {
        /// The deployment's id
        id: DeploymentId,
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
    /// List the checkpoints, or remove one
    Checkpoints(checkpoints::Options),
    /// Show or change an image's owner, and whether others may deploy it
    Access(access::Options),
    /// Read everything back from the store, and name what is damaged
    Verify(verify::Options),
    /// Free the room of what no image, checkpoint or deployment needs
    Gc(gc::Options),
    /// Save all deployments and checkpoints to one file
    Backup(backup::Options),
    /// Put the deployments and checkpoints of a backup into the store
    Restore(restore::Options),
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

    fn print_list(
        self,
        json: Value,
        lines: &[String],
        damaged: &[Unreadable],
    ) -> Result<(), Error> {
        for Unreadable { problem, .. } in damaged {
            eprintln!("lostwax-images: warning: {problem}");
        }
        self.print(&with_damaged(json, damaged), &lines.join("\n"))
    }
}

impl Cli {
    pub fn run(self) -> Result<(), Error> {
        let store = &self.store;
        let output = Output { json: self.json };
        match self.command {
            Command::Serve(options) => serve::run(store, &options, output),
            Command::Import(options) => import::run(store, options, output),
            Command::Get { name, file } => get::run(&store.open()?, &name, &file, output),
            Command::Export(options) => export::run(&store.open()?, &options, output),
            Command::Deploy(options) => deploy::run(store, &options, output),
            Command::Deployments => deployments::list(store, output),
            Command::Fence(options) => fence::run(store, &options, output),
            Command::Release(options) => deployments::release(store, &options, output),
            Command::Revoke { id } => deployments::revoke(store, id, output),
            Command::Finish(options) => finish::run(store, &options, output),
            Command::List => list::run(&store.open()?, output),
            Command::Checkpoints(options) => checkpoints::run(&store.open()?, &options, output),
            Command::Access(options) => access::run(&store.open()?, &options, output),
            Command::Verify(options) => verify::run(&store.open()?, &options, output),
            Command::Gc(options) => gc::run(&store.open()?, &options, output),
            Command::Backup(options) => backup::run(&store.open()?, &options, output),
            Command::Restore(options) => restore::run(store, &options, output),
            Command::Remove { name } => {
                store.open()?.remove_image(&name)?;
                output.print(&json!({"removed": name}), &format!("Removed {name}."))
            }
        }
    }
}
