use std::io;

use super::format::Foreign;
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
        "the image is too large: it has at least {0}, and the limit is {limit}; \
         shrink it, and let the guest grow its root partition",
        limit = Size(MAX_IMAGE_BYTES)
    )]
    TooLarge(Size),
    #[error("the qcow2 image {0}; make a plain, whole copy with `qemu-img convert -O qcow2`")]
    Qcow2Feature(&'static str),
    #[error("the qcow2 image is damaged ({0}); check it with `qemu-img check`")]
    Qcow2Damaged(io::Error),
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
