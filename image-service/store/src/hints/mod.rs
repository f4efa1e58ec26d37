//! Root device hints, with the names and the meaning that Ironic gives them.

mod expression;

use lostwax_wire::{Candidate, Transport};
use serde::{Deserialize, Serialize};

use expression::{SizeHint, TextHint};

/// What libata keeps of a model's name, and so all that an older `lsblk` shows.
const SCSI_MODEL_BYTES: usize = 16;

/// All of them must match. One that is not known is refused: ignoring it might overwrite the wrong
/// disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiskHints {
    serial: Option<TextHint>,
    wwn: Option<TextHint>,
    /// The same as `wwn`: only SCSI disks have an extension.
    wwn_with_extension: Option<TextHint>,
    model: Option<TextHint>,
    vendor: Option<TextHint>,
    by_path: Option<TextHint>,
    tran: Option<TextHint>,
    #[serde(alias = "size_gib")]
    size: Option<SizeHint>,
    rotational: Option<bool>,
}

/// The ways in which Linux's tools write one of a disk's attributes, first as Ironic's agent does.
type Spellings = fn(&Candidate) -> Vec<String>;

impl DiskHints {
    pub fn matches(&self, candidate: &Candidate) -> bool {
        let texts: [(_, Spellings); 7] = [
            (&self.serial, serial),
            (&self.wwn, wwn),
            (&self.wwn_with_extension, wwn),
            (&self.model, model),
            (&self.vendor, vendor),
            (&self.by_path, by_path),
            (&self.tran, tran),
        ];
        let (size, rotational) = (self.size.as_ref(), self.rotational);
        texts.into_iter().all(|(hint, spellings)| {
            let hint = hint.as_ref();
            hint.is_none_or(|hint| hint.matches(&spellings(candidate)))
        }) && size.is_none_or(|size| size.matches(candidate.disk.bytes))
            && rotational.is_none_or(|rotational| rotational == candidate.rotational)
    }
}

/// As it is, and as udev has it.
fn with_underscores(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    vec![text.into(), words.join("_")]
}

fn serial(candidate: &Candidate) -> Vec<String> {
    with_underscores(&candidate.disk.serial)
}

fn model(
    Candidate {
        disk, transport, ..
    }: &Candidate,
) -> Vec<String> {
    let mut spellings = with_underscores(&disk.model);
    if *transport != Transport::Nvme {
        spellings.extend(disk.model.get(..SCSI_MODEL_BYTES).map(String::from));
    }
    spellings
}

fn wwn(
    Candidate {
        disk, transport, ..
    }: &Candidate,
) -> Vec<String> {
    let Some(wwn) = disk.wwn else {
        return Vec::new();
    };
    let mut numbers = vec![format!("{wwn:016x}"), format!("{wwn:x}")];
    let prefixes = match transport {
        Transport::Sata | Transport::Ide => ["0x", "naa.", ""],
        Transport::Nvme => {
            numbers.push(format!("{wwn:032x}"));
            ["eui.", "0x", ""]
        }
    };
    let spell = |number| prefixes.map(|prefix| format!("{prefix}{number}"));
    numbers.iter().flat_map(spell).collect()
}

/// Linux gives every ATA disk the same vendor, and a namespace none.
fn vendor(candidate: &Candidate) -> Vec<String> {
    match candidate.transport {
        Transport::Sata | Transport::Ide => vec!["ata".into()],
        Transport::Nvme => Vec::new(),
    }
}

/// udev names a port's first ATA device both with and without its number.
fn by_path(
    Candidate {
        disk, transport, ..
    }: &Candidate,
) -> Vec<String> {
    let mut names = vec![disk.path.clone()];
    match transport {
        Transport::Sata => names.push(format!("{}.0", disk.path)),
        Transport::Ide => names.extend(disk.path.strip_suffix(".0").map(String::from)),
        Transport::Nvme => {}
    }
    let spell = |name| [format!("/dev/disk/by-path/{name}"), name];
    names.into_iter().flat_map(spell).collect()
}

fn tran(candidate: &Candidate) -> Vec<String> {
    match candidate.transport {
        Transport::Sata => vec!["sata".into()],
        Transport::Ide => vec!["ata".into(), "ide".into()],
        Transport::Nvme => vec!["nvme".into()],
    }
}
