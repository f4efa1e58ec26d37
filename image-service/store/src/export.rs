//! Which images anyone may read, by NBD and by AoE.
//!
//! The setting is in the image's record, so it goes with the image and cannot race with making
//! that private. One index names the exported images: a conditional write to it gives an AoE
//! address to one image alone, and servers watch it without listing the store. An export counts
//! only while the record and the index agree.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Image, ImageName, ImageReader, Store};

const INDEX_KEY: &str = "exports";

/// Servers read the record of each, again and again.
pub const MAX_EXPORTS: usize = 256;

/// Where AoE initiators find a disk. Its text is `SHELF.SLOT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AoeAddress {
    shelf: u16,
    slot: u8,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "an AoE address is SHELF.SLOT, such as 7.1, with a shelf of 0 to 65534 and a slot of 0 to 254"
)]
pub struct AoeAddressError;

impl AoeAddress {
    /// In a request, these two stand for every shelf and every slot.
    pub const ANY_SHELF: u16 = u16::MAX;
    pub const ANY_SLOT: u8 = u8::MAX;

    pub fn shelf(self) -> u16 {
        self.shelf
    }

    pub fn slot(self) -> u8 {
        self.slot
    }
}

impl FromStr for AoeAddress {
    type Err = AoeAddressError;

    /// Also takes the `e7.1` by which Linux names the disk.
    fn from_str(text: &str) -> Result<Self, AoeAddressError> {
        let text = text.strip_prefix(['e', 'E']).unwrap_or(text);
        let (shelf, slot) = text.split_once('.').ok_or(AoeAddressError)?;
        match (shelf.parse(), slot.parse()) {
            (Ok(shelf), Ok(slot)) if shelf != Self::ANY_SHELF && slot != Self::ANY_SLOT => {
                Ok(Self { shelf, slot })
            }
            _ => Err(AoeAddressError),
        }
    }
}

impl TryFrom<String> for AoeAddress {
    type Error = AoeAddressError;

    fn try_from(text: String) -> Result<Self, AoeAddressError> {
        text.parse()
    }
}

impl fmt::Display for AoeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.shelf, self.slot)
    }
}

impl From<AoeAddress> for String {
    fn from(address: AoeAddress) -> Self {
        address.to_string()
    }
}

/// How an image is exported. By default it is not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exports {
    pub nbd: bool,
    pub aoe: Option<AoeAddress>,
}

impl Exports {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportChange {
    #[serde(default, deserialize_with = "present")]
    pub nbd: Option<bool>,
    #[serde(default, deserialize_with = "present")]
    pub aoe: Option<Option<AoeAddress>>,
}

fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl ExportChange {
    fn applied_to(self, exports: Exports) -> Exports {
        Exports {
            nbd: self.nbd.unwrap_or(exports.nbd),
            aoe: self.aoe.unwrap_or(exports.aoe),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("image {0} is private, and NBD and AoE let anyone read; make it public first")]
    Private(ImageName),
    #[error(
        "image {holder} has the AoE address {address}; choose another, or withdraw that export"
    )]
    AddressTaken {
        address: AoeAddress,
        holder: ImageName,
    },
    #[error("{MAX_EXPORTS} images are exported, which is the limit; withdraw one first")]
    TooMany,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// Makes every claim a write. One that changed nothing could be undone by a writer that had
    /// just found it stale.
    generation: u64,
    images: BTreeMap<ImageName, Option<AoeAddress>>,
}

/// Checks that `name` may have the address `aoe`, beside the images that are exported.
fn admit(exported: &[Image], name: &ImageName, aoe: Option<AoeAddress>) -> Result<(), ExportError> {
    let mut others = exported.iter().filter(|other| other.name != *name);
    if others.clone().count() >= MAX_EXPORTS {
        return Err(ExportError::TooMany);
    }
    match aoe.zip(others.find(|other| other.exports.aoe == aoe)) {
        None => Ok(()),
        Some((address, holder)) => Err(ExportError::AddressTaken {
            address,
            holder: holder.name.clone(),
        }),
    }
}

impl Image {
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.manifest == other.manifest
    }
}

impl Store {
    /// The images that are exported, by name. None is private, and no two share an AoE address.
    pub fn exported_images(&self) -> Result<Vec<Image>, Error> {
        self.confirmed(&self.document(INDEX_KEY)?.unwrap_or_default())
    }

    /// Reads what this record describes, whatever has its name by now.
    pub fn read_content(&self, image: &Image) -> Result<ImageReader, Error> {
        ImageReader::new(self, image.manifest)
    }

    pub fn set_exports(&self, name: &ImageName, change: ExportChange) -> Result<Image, Error> {
        if change.nbd == Some(true) || change.aoe.flatten().is_some() {
            // So that a refusal, short of a race, disturbs nothing.
            admit(&self.exported_images()?, name, change.aoe.flatten())?;
        }
        let mut before = Exports::default();
        let image = self.update_image(name, |image: &mut Image| {
            before = image.exports;
            image.exports = change.applied_to(before);
            match image.access.private && !image.exports.is_off() {
                true => Err(Error::from(ExportError::Private(name.clone()))),
                false => Ok(()),
            }
        })?;
        if !image.exports.is_off()
            && let Err(refusal) = self.claim_export(&image)
        {
            self.update_image(name, |now: &mut Image| {
                if now.exports == image.exports {
                    now.exports = before;
                }
                Ok::<_, Error>(())
            })?;
            return Err(refusal);
        }
        Ok(image)
    }

    /// Enters the image in the index, and drops what is no longer exported.
    fn claim_export(&self, image: &Image) -> Result<(), Error> {
        self.create_document(INDEX_KEY, &Index::default())?;
        self.update_document(INDEX_KEY, |index: &mut Index| {
            let exported = self.confirmed(index)?;
            admit(&exported, &image.name, image.exports.aoe)?;
            let all = exported.iter().chain([image]);
            index.images = all.map(|it| (it.name.clone(), it.exports.aoe)).collect();
            index.generation = index.generation.wrapping_add(1);
            Ok(())
        })
        .map(drop)
    }

    /// The images of the index, with the exports on which their records agree.
    fn confirmed(&self, index: &Index) -> Result<Vec<Image>, Error> {
        let mut exported = Vec::new();
        for (name, claimed) in &index.images {
            let mut image = match self.image(name) {
                Ok(Some(image)) if !image.access.private => image,
                // A record that cannot be read may be that of a private image.
                Ok(_) | Err(Error::DamagedRecord { .. } | Error::Version { .. }) => continue,
                Err(error) => return Err(error),
            };
            image.exports.aoe.take_if(|it| Some(*it) != *claimed);
            if !image.exports.is_off() {
                exported.push(image);
            }
        }
        Ok(exported)
    }
}
