use std::io;

use super::format::Foreign;
use super::limits::{FREE_EXPANSION_BYTES, MAX_EXPANSION, MAX_WINDOW_BYTES};
use super::sandbox::LANDLOCK_VARIABLE;
use crate::{Checksum, DiskFormat, Error, ImageName, MAX_IMAGE_BYTES, Size};

/// Why nothing was imported.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("the source is not a valid http://, https://, oci:// or file:// URL")]
    NotHttp,
    #[error("cannot read {label}: {cause}; check the source, and try again")]
    Unreadable { label: String, cause: io::Error },
    #[error("cannot download {url}: {cause}; check the URL and that server")]
    Download { url: String, cause: String },
    #[error(
        "the certificate of {url} is not trusted ({cause}); \
         if a private authority issued it, give that one's certificate as the CA bundle \
         (--ca-bundle, or SSL_CERT_FILE)"
    )]
    Certificate { url: String, cause: String },
    #[error(transparent)]
    Source(#[from] crate::SourceError),
    #[error("{0}")]
    Foreign(Foreign),
    #[error("the image is cut off: {0}; download or copy it again")]
    CutOff(String),
    #[error(
        "the checksum is wrong: expected {expected}, and the file has {actual}; \
         download it again, or correct the checksum"
    )]
    WrongChecksum {
        expected: Checksum,
        actual: Checksum,
    },
    #[error(
        "the checksum is wrong: it is that of the unpacked content, and must be that of the \
         {compression} file itself, which has {actual}; give that, or unpack the file first"
    )]
    ChecksumOfContent {
        compression: &'static str,
        actual: Checksum,
    },
    #[error(
        "the image is too large for its file, like a decompression bomb: {packed} expand to \
         {unpacked}, and the limit is {free} GiB plus {MAX_EXPANSION} times the file; \
         if it is a real disk, convert it with `qemu-img convert -O qcow2`",
        free = FREE_EXPANSION_BYTES >> 30
    )]
    Bomb { packed: Size, unpacked: Size },
    #[error(
        "the {0} file needs too much memory to unpack: the limit for its window is {limit} MiB; \
         unpack it first, or compress it with `zstd --long=27` or `xz -9` at most",
        limit = MAX_WINDOW_BYTES >> 20
    )]
    WindowTooLarge(&'static str),
    #[error("cannot unpack the {0} file, which is damaged ({1}); download or copy it again")]
    DamagedCompression(&'static str, String),
    #[error(
        "the image is too large: it has at least {0}, and the limit is {limit}; \
         shrink it, and let the guest grow its root partition",
        limit = Size(MAX_IMAGE_BYTES)
    )]
    TooLarge(Size),
    #[error("the qcow2 image {0}; make a plain, whole copy with `qemu-img convert -O qcow2`")]
    Qcow2Feature(&'static str),
    #[error("the qcow2 image is damaged ({0}); check it with `qemu-img check`")]
    Qcow2Damaged(io::Error),
    #[error("the {0} image {1}; export or convert it as one plain, whole file")]
    Feature(&'static str, String),
    #[error("the {0} image is damaged ({1}); download or export it again")]
    Damaged(&'static str, String),
    #[error(
        "the {0} decoder {1}; the file is probably damaged or hostile, \
         so check where it came from"
    )]
    DecoderStopped(&'static str, String),
    #[error(
        "VMDK, dynamic VHD, VHDX, and qcow2 with zstd clusters or subclusters are read by \
         qemu-nbd, which is not in PATH; install qemu-utils (Debian, Ubuntu) or qemu-img \
         (Fedora, RHEL), or convert the image to plain qcow2 elsewhere"
    )]
    NoQemu,
    #[error(
        "cannot set up the sandbox that decodes images ({0}); it needs /proc, a free process \
         and seccomp, and only uncompressed raw images can do without"
    )]
    NoSandbox(String),
    #[error(
        "this {0} image is read by qemu-nbd, and the kernel offers no Landlock to keep that from \
         other files; enable Landlock, convert the image to plain qcow2, \
         or accept the risk with {LANDLOCK_VARIABLE}=optional"
    )]
    NoLandlock(&'static str),
    #[error(
        "cannot keep a scratch copy of the {format} file, after {written}: {cause}; \
         an uncompressed local file needs no copy"
    )]
    Scratch {
        format: DiskFormat,
        written: Size,
        cause: Error,
    },
    #[error(
        "the format was declared as {declared}, and the file is {actual}; \
         check that it is the right file, or correct the format"
    )]
    WrongFormat {
        declared: DiskFormat,
        actual: DiskFormat,
    },
    #[error("the name {0} is taken by an image with other content; remove that, or choose another")]
    NameTaken(ImageName),
    #[error(transparent)]
    Store(#[from] Error),
}
