//! Telling formats apart by content, so that nothing is taken for a raw disk by mistake.

use std::fmt;

const CONVERT: &str = "convert it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "unpack it first";
const CHECK: &str = "check the path or URL, and that it needs no login";

pub(crate) enum Format {
    Raw,
    Qcow2,
    Foreign(Foreign),
}

/// Something that cannot be imported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Foreign {
    pub what: &'static str,
    cure: &'static str,
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.cure {
            CHECK => "not a disk image",
            _ => "which is not supported yet",
        };
        write!(f, "the source is {}, {verdict}; {}", self.what, self.cure)
    }
}

const VHD_COOKIE: &[u8] = b"conectix";
const VHD: &str = "a VHD image";

/// Offset, magic bytes, name and cure.
const MAGICS: &[(usize, &[u8], &str, &str)] = &[
    (0, b"KDMV", "a VMDK image", CONVERT),
    (0, b"COWD", "a VMDK image", CONVERT),
    (0, b"# Disk DescriptorFile", "a VMDK descriptor", CONVERT),
    (0, VHD_COOKIE, VHD, CONVERT),
    (0, b"vhdxfile", "a VHDX image", CONVERT),
    (64, b"\x7F\x10\xDA\xBE", "a VDI image", CONVERT),
    (0, b"QED\0", "a QED image", CONVERT),
    (0, b"QFI\xFB\0\0\0\x01", "a qcow version 1 image", CONVERT),
    (0, b"WithoutFreeSpace", "a Parallels image", CONVERT),
    (0, b"WithouFreSpacExt", "a Parallels image", CONVERT),
    (
        0,
        b"LUKS\xBA\xBE",
        "encrypted with LUKS",
        "decrypt it first",
    ),
    (0, b"\x1F\x8B\x08", "compressed with gzip", UNPACK),
    (0, b"\xFD7zXZ\0", "compressed with xz", UNPACK),
    (0, b"\x28\xB5\x2F\xFD", "compressed with zstd", UNPACK),
    (0, b"\x50\x2A\x4D\x18", "compressed with zstd", UNPACK),
    (4, b"1AY&SY", "compressed with bzip2", UNPACK),
    (0, b"\x04\x22\x4D\x18", "compressed with lz4", UNPACK),
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (0, b"7z\xBC\xAF\x27\x1C", "a 7z archive", UNPACK),
    (257, b"ustar", "a tar or OVA archive", UNPACK),
];

impl Format {
    /// Judges by a file's first bytes.
    pub fn of(head: &[u8]) -> Self {
        let has = |offset, magic| head.get(offset..).is_some_and(|at| at.starts_with(magic));
        let foreign = |what, cure| Self::Foreign(Foreign { what, cure });
        if let Some(&(.., what, cure)) = MAGICS.iter().find(|known| has(known.0, known.1)) {
            foreign(what, cure)
        } else if head.starts_with(b"QFI\xFB") {
            Self::Qcow2
        } else if let Some(what) = text_kind(head) {
            foreign(what, CHECK)
        } else {
            Self::Raw
        }
    }
}

/// A fixed-size VHD is a raw disk with a footer in its last sector.
pub(super) fn check_last_sector(sector: &[u8]) -> Result<(), Foreign> {
    let (what, cure) = (VHD, CONVERT);
    if sector.starts_with(VHD_COOKIE) {
        return Err(Foreign { what, cure });
    }
    Ok(())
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
        [b'<', ..] => Some("an HTML or XML page"),
        [b'{', ..] => Some("a JSON document"),
        text if text.starts_with(b"version https://git-lfs") => Some("a Git LFS pointer"),
        _ => (head.len() < 4096).then_some("a short text"),
    }
}
