//! `access`: an image's owner, and whether others may deploy it.

use lostwax_store::{ImageName, Store};
use serde_json::json;

use super::{Error, Output};
use crate::imports::ImageStatus;

#[derive(clap::Args)]
#[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax access debian --owner PROJECT --private")]
pub struct Options {
    /// The image's name
    name: ImageName,
    /// Give it to this owner, such as an OpenStack project's id
    #[arg(long)]
    owner: Option<String>,
    /// Make it nobody's
    #[arg(long, conflicts_with_all = ["owner", "private"])]
    no_owner: bool,
    /// Let only its owner deploy it. This also ends its exports
    #[arg(long)]
    private: bool,
    /// Let anyone deploy it
    #[arg(long, conflicts_with = "private")]
    public: bool,
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    let image = store.update_image(&options.name, |image| {
        let access = &mut image.access;
        if options.owner.is_some() || options.no_owner {
            access.owner = options.owner.clone();
        }
        if options.private || options.public {
            access.private = options.private;
        }
        Ok::<_, Error>(())
    })?;
    let privacy = if image.access.private {
        "private"
    } else {
        "public"
    };
    let owner = image.access.owner.as_deref().unwrap_or("nobody");
    let text = format!("{} is {privacy}, and belongs to {owner}.", image.name);
    output.print(&json!(ImageStatus::from(image)), &text)
}
