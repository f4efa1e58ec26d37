//! `export`: which images anyone may read, by NBD and by AoE.

use lostwax_store::{AoeAddress, ExportChange, Exports, Image, ImageName, Store};
use serde_json::{Value, json};

use super::{Error, Output};

#[derive(clap::Args)]
#[command(
    after_help = "Neither protocol authenticates or encrypts. Exports are served by \
`serve --nbd` and `serve --aoe`.

Example:
  lostwax-images --store /var/lib/lostwax export debian --nbd --aoe 7.1
  lostwax-images --store /var/lib/lostwax export debian --off
  lostwax-images --store /var/lib/lostwax export"
)]
pub struct Options {
    /// The image; with none, the exports are listed
    name: Option<ImageName>,
    /// Export it by NBD, under its name
    #[arg(long, requires = "name")]
    nbd: bool,
    /// Export it by AoE, at this address
    #[arg(long, requires = "name", value_name = "SHELF.SLOT")]
    aoe: Option<AoeAddress>,
    /// Withdraw it from NBD
    #[arg(long, requires = "name", conflicts_with = "nbd")]
    no_nbd: bool,
    /// Withdraw it from AoE
    #[arg(long, requires = "name", conflicts_with = "aoe")]
    no_aoe: bool,
    /// Withdraw it from both
    #[arg(long, requires = "name", conflicts_with_all = ["nbd", "aoe"])]
    off: bool,
}

impl Options {
    fn change(&self) -> ExportChange {
        ExportChange {
            nbd: (self.nbd || self.no_nbd || self.off).then_some(self.nbd),
            aoe: (self.aoe.is_some() || self.no_aoe || self.off).then_some(self.aoe),
        }
    }
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    let Some(name) = &options.name else {
        return list(&store.exported_images()?, output);
    };
    let image = store.set_exports(name, options.change())?;
    let how = match (image.exports.nbd, image.exports.aoe) {
        (true, Some(address)) => format!("exported by NBD, and by AoE at {address}"),
        (false, Some(address)) => format!("exported by AoE at {address}"),
        (true, None) => "exported by NBD".into(),
        (false, None) if options.change() == ExportChange::default() => {
            "not exported; give --nbd or --aoe SHELF.SLOT to change that".into()
        }
        (false, None) => "not exported".into(),
    };
    output.print(&as_json(&image), &format!("{name} is {how}."))
}

fn as_json(Image { name, exports, .. }: &Image) -> Value {
    json!({"name": name, "nbd": exports.nbd, "aoe": exports.aoe})
}

fn list(images: &[Image], output: Output) -> Result<(), Error> {
    let mut table = format!("{:3}  {:9}  NAME", "NBD", "AOE");
    for image in images {
        let Exports { nbd, aoe } = image.exports;
        let nbd = if nbd { "yes" } else { "-" };
        let aoe = aoe.map_or("-".into(), String::from);
        table += &format!("\n{nbd:3}  {aoe:9}  {}", image.name);
    }
    let exports: Vec<_> = images.iter().map(as_json).collect();
    output.print(&json!({"exports": exports}), &table)
}
