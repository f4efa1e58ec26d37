//! Telling formats apart by content, so that nothing is taken for a raw disk by mistake.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::layout::{is_genuine, vhd};
use super::{DiskFormat, ImportError};
use crate::partitions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Disk(DiskFormat),
    Compressed(Compression),
    Foreign(Foreign),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
        }
    }
}

/// Something that cannot be imported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Foreign {
    pub what: &'static str,
    /// The verdict and the cure.
    advice: &'static str,
    inside: Option<Compression>,
}

const CONVERT: &str = "which is not supported; convert it with `qemu-img convert -O qcow2`";
const JOIN: &str = "which keeps its data in extent or parent files; \
                    make a whole copy with `qemu-img convert -O qcow2`";
const DECRYPT: &str = "which is not supported; decrypt it first";
const UNPACK: &str = "which is not supported; unpack it first";
const EXTRACT: &str = "not a disk image; unpack it, and import the disk image in it";
const NESTED: &str = "and only one layer is undone; unpack it first";
const CHECK: &str = "not a disk image; check the path or URL, and that it needs no login";

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(compression) = self.inside {
            write!(f, "inside its {} compression, ", compression.name())?;
        }
        write!(f, "the source is {}, {}", self.what, self.advice)
    }
}

const fn foreign(what: &'static str, advice: &'static str) -> Format {
    let inside = None;
    Format::Foreign(Foreign {
        what,
        advice,
        inside,
    })
}

/// Offset, magic bytes and meaning. The first that fits counts.
#[rustfmt::skip]
const MAGICS: &[(usize, &[u8], Format)] = &[
    (0, b"QFI\xFB\0\0\0\x01", foreign("a qcow version 1 image", CONVERT)),
    (0, b"QFI\xFB", Format::Disk(DiskFormat::Qcow2)),
    (0, b"KDMV", Format::Disk(DiskFormat::Vmdk)),
    (0, vhd::COOKIE, Format::Disk(DiskFormat::Vhd)),
    (0, b"vhdxfile", Format::Disk(DiskFormat::Vhdx)),
    (0, b"\x1F\x8B\x08", Format::Compressed(Compression::Gzip)),
    (0, b"\xFD7zXZ\0", Format::Compressed(Compression::Xz)),
    (0, b"\x28\xB5\x2F\xFD", Format::Compressed(Compression::Zstd)),
    (0, b"# Disk DescriptorFile", foreign("a VMDK descriptor", JOIN)),
    (0, b"COWD", foreign("a VMDK snapshot", JOIN)),
    (64, b"\x7F\x10\xDA\xBE", foreign("a VDI image", CONVERT)),
    (0, b"QED\0", foreign("a QED image", CONVERT)),
    (0, b"WithoutFreeSpace", foreign("a Parallels image", CONVERT)),
    (0, b"WithouFreSpacExt", foreign("a Parallels image", CONVERT)),
    (0, b"LUKS\xBA\xBE", foreign("encrypted with LUKS", DECRYPT)),
    (0, b"\x04\x22\x4D\x18", foreign("compressed with lz4", UNPACK)),
    (0, b"\x02\x21\x4C\x18", foreign("compressed with lz4", UNPACK)),
    (0, b"\x1F\x9D\x90", foreign("packed by compress (.Z)", UNPACK)),
    (0, b"LZIP\x01", foreign("compressed with lzip", UNPACK)),
    (0, b"\x89LZO\0", foreign("compressed with lzop", UNPACK)),
    (0, b"PK\x03\x04", foreign("a zip archive", EXTRACT)),
    (0, b"7z\xBC\xAF\x27\x1C", foreign("a 7z archive", EXTRACT)),
    (0, b"Rar!\x1A\x07", foreign("a RAR archive", EXTRACT)),
    (257, b"ustar", foreign("a tar or OVA archive", EXTRACT)),
];

impl Format {
    pub const RAW: Self = Self::Disk(DiskFormat::Raw);

    /// Judges by a file's first bytes.
    pub fn of(head: &[u8]) -> Self {
        match Self::by_signature(head) {
            Self::Disk(format) if is_genuine(format, head) => Self::Disk(format),
            // A disk starts with boot code, which may resemble anything.
            _ if partitions::stated_size(head).is_some() => Self::RAW,
            other => other,
        }
    }

    fn by_signature(head: &[u8]) -> Self {
        let has = |offset, magic| head.get(offset..).is_some_and(|at| at.starts_with(magic));
        if let Some(&(.., format)) = MAGICS.iter().find(|known| has(known.0, known.1)) {
            return format;
        }
        match head {
            // A skippable frame, as pzstd starts with.
            [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Compressed(Compression::Zstd),
            // The start of a block, or the end of an empty stream.
            [b'B', b'Z', b'h', b'1'..=b'9', ..] if has(4, b"1AY&SY") || has(4, b"\x17rE8P\x90") => {
                Self::Compressed(Compression::Bzip2)
            }
            // .lzma has no magic: these are the usual properties, a dictionary size, and no length.
            [0x5D, 0, 0, low, high, ..]
                if u16::from_le_bytes([*low, *high]).is_power_of_two()
                    && has(5, b"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\0") =>
            {
                foreign("compressed with lzma", UNPACK)
            }
            _ => text_kind(head).map_or(Self::RAW, |what| foreign(what, CHECK)),
        }
    }

    /// Completes "it is ...".
    pub fn what(self) -> &'static str {
        match self {
            Self::Disk(DiskFormat::Raw) => "a raw disk",
            Self::Disk(DiskFormat::Qcow2) => "a qcow2 image",
            Self::Disk(DiskFormat::Vmdk) => "a VMDK image",
            Self::Disk(DiskFormat::Vhd) => "a VHD image",
            Self::Disk(DiskFormat::Vhdx) => "a VHDX image",
            Self::Compressed(Compression::Gzip) => "compressed with gzip",
            Self::Compressed(Compression::Xz) => "compressed with xz",
            Self::Compressed(Compression::Zstd) => "compressed with zstd",
            Self::Compressed(Compression::Bzip2) => "compressed with bzip2",
            Self::Foreign(foreign) => foreign.what,
        }
    }
}

/// Decides how to read content that starts with `head`. A fixed VHD counts as raw until its end.
pub(super) fn choose(
    head: &[u8],
    inside: Option<Compression>,
    declared: Option<DiskFormat>,
) -> Result<DiskFormat, ImportError> {
    use DiskFormat::{Raw, Vhd};
    let (what, advice) = match (Format::of(head), declared) {
        (Format::Disk(Raw), Some(Vhd)) => return Ok(Raw),
        // The declaration settles whether it is a damaged image, or a disk with odd first bytes.
        (Format::Disk(like), Some(Raw)) if !is_genuine(like, head) => return Ok(Raw),
        (Format::Disk(actual), _) => return check_declared(declared, actual).map(|()| actual),
        (nested @ Format::Compressed(_), _) => (nested.what(), NESTED),
        (Format::Foreign(foreign), _) => (foreign.what, foreign.advice),
    };
    Err(ImportError::Foreign(Foreign {
        what,
        advice,
        inside,
    }))
}

pub(super) fn check_declared(
    declared: Option<DiskFormat>,
    actual: DiskFormat,
) -> Result<(), ImportError> {
    match declared {
        Some(declared) if declared != actual => Err(ImportError::WrongFormat { declared, actual }),
        _ => Ok(()),
    }
}

/// What servers send in place of a file. Disks have control bytes in their first sectors.
fn text_kind(head: &[u8]) -> Option<&'static str> {
    if head.is_empty() {
        return Some("empty");
    }
    let head = &head[..head.len().min(4096)];
    let letters: Vec<u8> = match head {
        [0xFF, 0xFE, utf16 @ ..] | [0xFE, 0xFF, utf16 @ ..] => {
            let units = utf16.chunks_exact(2);
            units.map(|unit| unit[0] | unit[1]).collect()
        }
        [0xEF, 0xBB, 0xBF, text @ ..] | text => text.into(),
    };
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if letters.iter().any(is_binary) {
        return None;
    }
    match letters.trim_ascii_start() {
        [b'<', b'!' | b'?' | b'A'..=b'Z' | b'a'..=b'z', ..] => Some("an HTML or XML page"),
        [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\"") => Some("a JSON document"),
        text if text.starts_with(b"version https://git-lfs") => Some("a Git LFS pointer"),
        _ => (head.len() < 4096).then_some("a short text"),
    }
}
