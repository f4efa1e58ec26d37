//! `list`: a table of the images.

use indicatif::HumanBytes;
use lostwax_store::{Image, Listing, Store};
use serde_json::json;

use super::{Error, Output};
use crate::imports::ImageStatus;

const HEADINGS: [&str; 6] = ["NAME", "SIZE", "DATA", "PROFILE", "ACCESS", "OWNER"];

fn cells(image: &Image) -> [String; 6] {
    let human = |bytes| HumanBytes(bytes).to_string();
    [
        image.name.to_string(),
        human(image.size),
        human(image.data_bytes),
        image.profile_bytes().map_or("-".into(), human),
        if image.access.private {
            "private"
        } else {
            "public"
        }
        .into(),
        image.access.owner.clone().unwrap_or("-".into()),
    ]
}

pub fn run(store: &Store, output: Output) -> Result<(), Error> {
    let Listing {
        sound: images,
        damaged,
    } = store.list_images()?;
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(images.iter().map(cells));
    let width = rows.iter().map(|[name, ..]| name.len()).max().unwrap_or(0);
    let has_owners = images.iter().any(|image| image.access.owner.is_some());
    let line = |[name, size, data, profile, access, owner]: [String; 6]| {
        let sizes = format!("{name:width$}  {size:>11}  {data:>11}  {profile:>11}");
        match has_owners {
            true => format!("{sizes}  {access:7}  {owner}"),
            false => sizes,
        }
    };
    let lines: Vec<_> = rows.into_iter().map(line).collect();
    let images: Vec<_> = images.into_iter().map(ImageStatus::from).collect();
    output.print_list(json!({"images": images}), &lines, &damaged)
}
