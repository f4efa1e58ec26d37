//! Disk views: what one deployment's disk holds once it is filled.

mod layout;
mod objects;

use std::collections::BTreeMap;

use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, DeploymentId, DiskIdentity, MAX_DISK_TEXT_BYTES, MacAddress,
    Plan, SLOTS_PER_HOLE_PAGE, Slot,
};
use serde::{Deserialize, Serialize};

pub(crate) use layout::Layout;

use crate::chunk::{CHUNK, Chunk, ZEROS, padded};
use crate::document::as_text;
use crate::image::read_chunks;
use crate::partitions::{Patch, Table};
use crate::{Deployment, Error, Image, ImageReader, Size, Store};

/// The machine and the disk that a view was made for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    #[serde(with = "as_text")]
    pub machine: MacAddress,
    pub disk: DiskIdentity,
}

/// Why a node gets no view.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(
        "the disk is too small: it has {disk}, and the image of {image} needs {required}; \
         use a larger disk or a smaller image"
    )]
    TooSmall {
        disk: Size,
        required: Size,
        image: Size,
    },
    #[error(
        "the image is made for {image}-byte sectors, and the disk has {disk}-byte sectors; \
         use an image built for the disk's sector size"
    )]
    SectorSize { image: u32, disk: u32 },
    #[error("the disk reports an impossible {0}; check the disk, or choose another by a hint")]
    Implausible(&'static str),
    #[error(
        "the deployment belongs to the machine {bound}, and this is {asked}; \
         create a deployment for each machine"
    )]
    OtherMachine {
        bound: MacAddress,
        asked: MacAddress,
    },
    #[error(
        "the deployment belongs to the disk {bound}, and this is {asked}; \
         put that disk back, or deploy again"
    )]
    OtherDisk { bound: String, asked: String },
    #[error(transparent)]
    Store(#[from] Error),
}

impl Binding {
    /// Checks that `asked` is this same machine and disk.
    pub fn admit(&self, asked: &Self) -> Result<(), BindError> {
        let describe = |disk: &DiskIdentity| {
            let (model, serial, size) = (&disk.model, &disk.serial, Size(disk.bytes));
            format!("{model:?} with serial {serial:?} and {size}")
        };
        if self.machine != asked.machine {
            return Err(BindError::OtherMachine {
                bound: self.machine,
                asked: asked.machine,
            });
        }
        if self.disk != asked.disk {
            return Err(BindError::OtherDisk {
                bound: describe(&self.disk),
                asked: describe(&asked.disk),
            });
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExtentKind {
    Image,
    ConfigDrive,
    /// The partition that the hypervisor borrows. It reads as zeros.
    Map,
    /// The chunks with the backup GPT, which are zeros if the image has an MBR.
    Table,
}

/// A part of the view, in bytes. It starts on a chunk, and ends on one or with the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub length: u64,
    pub kind: ExtentKind,
}

impl Extent {
    pub fn end(&self) -> u64 {
        self.start + self.length
    }
}

/// A view as it is stored. It holds every decision, so no later release can come to another.
#[derive(Serialize, Deserialize)]
struct Record {
    binding: Binding,
    plan: Plan,
    extents: Vec<Extent>,
    patches: Vec<Patch>,
}

pub(crate) fn key(id: DeploymentId) -> String {
    format!("views/{id}")
}

/// A view, ready to be served.
pub struct View {
    binding: Binding,
    plan: Plan,
    extents: Vec<Extent>,
    image: ImageReader,
    /// The chunks that are not the image's own. `None` is a hole.
    overlay: BTreeMap<ChunkIndex, Option<Blob>>,
    hole_pages: Vec<Blob>,
}

impl View {
    fn new(record: Record, image: ImageReader, config_drive: &[u8]) -> Result<Self, Error> {
        let mut view = Self {
            binding: record.binding,
            plan: record.plan,
            extents: record.extents,
            image,
            overlay: BTreeMap::new(),
            hole_pages: Vec::new(),
        };
        // A snapshot's backup GPT lies past its extent.
        let end = view.extents.first().map_or(0, Extent::end);
        let beyond = view.image.filled().filter(|index| index.offset() >= end);
        view.overlay.extend(beyond.map(|index| (index, None)));
        let mut extents = view.extents.iter();
        if let Some(&extent) = extents.find(|extent| extent.kind == ExtentKind::ConfigDrive) {
            for (index, bytes) in (extent.start / CHUNK..).zip(config_drive.chunks(CHUNK_BYTES)) {
                view.replace(ChunkIndex(index), &padded(bytes));
            }
        }
        for patch in &record.patches {
            view.apply(patch)?;
        }
        view.hole_pages = view.find_holes();
        Ok(view)
    }

    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// In ascending order.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// Outside the extents there are zeros.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        read_chunks(offset, buffer, |index, plain| self.chunk(index, plain))
    }

    fn chunk(&self, index: ChunkIndex, plain: &mut Chunk) -> Result<(), Error> {
        match self.overlay.get(&index) {
            Some(Some(blob)) => blob.decode(plain).expect("this view encoded it"),
            Some(None) => plain.fill(0),
            None => self.image.read_at(index.offset(), plain)?,
        }
        Ok(())
    }

    fn replace(&mut self, index: ChunkIndex, plain: &Chunk) {
        let blob = (*plain != ZEROS).then(|| Blob::encode(plain));
        self.overlay.insert(index, blob);
    }

    fn apply(&mut self, patch: &Patch) -> Result<(), Error> {
        let first = ChunkIndex::containing(patch.offset);
        let skip = (patch.offset % CHUNK) as usize;
        let mut span = vec![0; (skip + patch.bytes.len()).next_multiple_of(CHUNK_BYTES)];
        self.read_at(first.offset(), &mut span)?;
        span[skip..][..patch.bytes.len()].copy_from_slice(&patch.bytes);
        for (index, plain) in (first.0..).zip(span.as_chunks().0) {
            self.replace(ChunkIndex(index), plain);
        }
        Ok(())
    }

    fn find_holes(&self) -> Vec<Blob> {
        let slots = self.plan.slots();
        let mut bitmap = vec![0; slots.div_ceil(SLOTS_PER_HOLE_PAGE) as usize * CHUNK_BYTES];
        let (whole, rest) = ((slots / 8) as usize, slots % 8);
        bitmap[..whole].fill(u8::MAX);
        if rest > 0 {
            bitmap[whole] = (1 << rest) - 1;
        }
        let of_image = self.image.filled();
        let of_image = of_image.filter(|index| !self.overlay.contains_key(index));
        let of_overlay = self.overlay.iter().filter(|(_, blob)| blob.is_some());
        let filled = of_image.chain(of_overlay.map(|(&index, _)| index));
        for Slot(slot) in filled.filter_map(|index| self.plan.slot_of(index)) {
            bitmap[(slot / 8) as usize] &= !(1 << (slot % 8));
        }
        bitmap.as_chunks().0.iter().map(Blob::encode).collect()
    }
}

impl Store {
    /// The sector size that an image is made for, if it can be deployed.
    pub fn sector_bytes(&self, image: &Image) -> Result<Option<u32>, Error> {
        let table = Table::read(&ImageReader::new(self, image.manifest)?)?;
        Ok(table.ok().map(|table| table.sector_bytes() as u32))
    }

    /// The deployment's view, if it has been made.
    pub fn view(&self, deployment: &Deployment) -> Result<Option<View>, Error> {
        let Some(record) = self.document(&key(deployment.id))? else {
            return match deployment.lifecycle.binding() {
                None => Ok(None),
                Some(_) => Err(Error::DamagedRecord {
                    key: key(deployment.id),
                    cause: "it is missing".into(),
                }),
            };
        };
        let image = ImageReader::new(self, deployment.content()?)?;
        let config_drive = self.config_drive(deployment)?.unwrap_or_default();
        View::new(record, image, &config_drive).map(Some)
    }

    /// The deployment's view for this machine and disk. The first call that succeeds makes it,
    /// and later ones must name the same.
    pub fn bind(&self, deployment: &Deployment, asked: &Binding) -> Result<View, BindError> {
        let texts = [&asked.disk.serial, &asked.disk.model, &asked.disk.path];
        if texts.iter().any(|text| text.len() > MAX_DISK_TEXT_BYTES) {
            return Err(BindError::Implausible("serial number, model or path"));
        }
        loop {
            if let Some(view) = self.view(deployment)? {
                view.binding.admit(asked)?;
                return Ok(view);
            }
            let image = ImageReader::new(self, deployment.content()?)?;
            let config_drive = self.config_drive(deployment)?;
            let layout = Layout::new(&deployment.image, &image, config_drive.as_deref())?;
            let record = layout.fit(deployment.id, asked.clone())?;
            self.create_document(&key(deployment.id), &record)?;
        }
    }
}
