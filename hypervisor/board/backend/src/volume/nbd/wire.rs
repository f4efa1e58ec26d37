//! The requests and simple replies of NBD's transmission phase.

use rustix::io::Errno;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

// A server's transmission flags.
pub const READ_ONLY: u16 = 1 << 1;
pub const CAN_FLUSH: u16 = 1 << 2;
pub const CAN_FUA: u16 = 1 << 3;
pub const CAN_TRIM: u16 = 1 << 5;
pub const CAN_ZERO: u16 = 1 << 6;

// A request's flags.
pub const FUA: u16 = 1 << 0;
pub const NO_HOLE: u16 = 1 << 1;

#[derive(Clone, Copy)]
pub enum Verb {
    Read = 0,
    Write = 1,
    Flush = 3,
    Trim = 4,
    Zero = 6,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    magic: U32,
    pub flags: U16,
    verb: U16,
    cookie: U64,
    offset: U64,
    length: U32,
}

impl Request {
    pub fn new(verb: Verb, cookie: u64, offset: u64, length: u32) -> Self {
        Self {
            magic: 0x2560_9513.into(),
            flags: 0.into(),
            verb: (verb as u16).into(),
            cookie: cookie.into(),
            offset: offset.into(),
            length: length.into(),
        }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Reply {
    magic: U32,
    error: U32,
    pub cookie: U64,
}

impl Reply {
    pub fn is_sound(&self) -> bool {
        self.magic == 0x6744_6698
    }

    /// The protocol's numbers are Linux's.
    pub fn outcome(&self) -> Result<(), Errno> {
        match self.error.get() {
            0 => Ok(()),
            known @ (28 | 95 | 108) => Err(Errno::from_raw_os_error(known.cast_signed())),
            _ => Err(Errno::IO),
        }
    }
}
