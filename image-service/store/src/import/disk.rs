//! A disk's bytes on their way into the store.

use std::fs::File;

use super::content::Content;
use super::decode::Plan;
use super::fault::Subject;
use super::layout::vhd;
use super::limits::check_file_size;
use super::{DiskFormat, ImportError, Phase, Progress};
use crate::ingest::Ingest;
use crate::{Size, partitions};

pub(super) struct Disk {
    pub ingest: Ingest,
    /// Known once it is all there.
    pub size: u64,
    /// The size according to its partition table.
    stated_size: Option<u64>,
}

impl Disk {
    pub fn new(ingest: Ingest) -> Self {
        Self {
            ingest,
            size: 0,
            stated_size: None,
        }
    }

    /// Takes content that is the disk itself, and tells whether that was raw or a fixed VHD.
    pub fn copy(
        &mut self,
        mut block: Vec<u8>,
        content: &mut Content<'_>,
    ) -> Result<DiskFormat, ImportError> {
        // A stream's length may not show for hours.
        check_file_size(partitions::stated_size(&block).unwrap_or(0))?;
        let (mut offset, mut format) = (0, DiskFormat::Raw);
        while !block.is_empty() {
            let mut next = None;
            // Only a block that ends like a VHD has to wait, to see if the file ends there.
            if let Some(data) = vhd::strip_footer(&block, offset).transpose() {
                content.read(next.insert(Vec::new()))?;
                if next.as_ref().is_some_and(Vec::is_empty) {
                    format = DiskFormat::Vhd;
                    let data = data.map_err(|fault| fault.about(Subject::Disk(format)))?;
                    block.truncate(data.len());
                }
            }
            self.write(offset, &block)?;
            offset += block.len() as u64;
            match next {
                Some(next) => block = next,
                None => content.read(&mut block)?,
            }
        }
        self.size = offset;
        Ok(format)
    }

    pub fn decode(
        &mut self,
        plan: &Plan,
        file: &File,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(), ImportError> {
        let mut report = |done, size| {
            let (phase, total) = (Phase::Decoding, Some(size));
            progress(Progress { phase, done, total });
        };
        let size = plan.decode(file, |size, offset, block| {
            report(offset, size);
            self.write(offset, block)
        })?;
        report(size, size);
        self.size = size;
        Ok(())
    }

    fn write(&mut self, offset: u64, block: &[u8]) -> Result<(), ImportError> {
        if offset == 0 {
            self.stated_size = partitions::stated_size(block);
        }
        Ok(self.ingest.write(offset, block)?)
    }

    /// For a file that has no better way to show that it is cut off.
    pub fn check_holds_partitions(&self) -> Result<(), ImportError> {
        let size = self.size;
        match self.stated_size {
            Some(stated) if stated > size => Err(ImportError::CutOff(format!(
                "it holds {}, and its partition table describes {}",
                Size(size),
                Size(stated)
            ))),
            _ => Ok(()),
        }
    }
}
