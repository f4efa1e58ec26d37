//! Reads the fields of a request, which may be anything.

use super::{LANES, MOST_KEY_BYTES, MOST_USAGE_SPACES, MOST_VALUE_BYTES, Space, VERSION};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the request ends too early")]
    Short,
    #[error("the request goes on after its last field")]
    Surplus,
    #[error("a request of this kind can have {0} bytes at most")]
    Long(usize),
    #[error("the first request must be Hello")]
    NoHello,
    #[error("this connection has had its Hello")]
    SecondHello,
    #[error("this is not the tables protocol")]
    Magic,
    #[error("version {0} of the protocol was asked for, and this module speaks version {VERSION}")]
    Version(u16),
    #[error("there is no request {0}")]
    Op(u8),
    #[error("there is no change {0}")]
    Change(u8),
    #[error("the flags {0:#x} are unknown")]
    Flags(u8),
    #[error("a key can have {MOST_KEY_BYTES} bytes at most")]
    Key,
    #[error("a value can have {MOST_VALUE_BYTES} bytes at most")]
    Value,
    #[error("a lane is below {LANES}, and a serial above 0")]
    Lane,
    #[error("Usage takes {MOST_USAGE_SPACES} spaces at most")]
    Spaces,
}

/// What is left to read.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Invalid> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Invalid::Short)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8, Invalid> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Invalid> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Invalid> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Invalid> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn space(&mut self) -> Result<Space, Invalid> {
        self.u64().map(Space)
    }

    pub fn flags(&mut self, known: u8) -> Result<u8, Invalid> {
        let flags = self.u8()?;
        match flags & !known {
            0 => Ok(flags),
            unknown => Err(Invalid::Flags(unknown)),
        }
    }

    pub fn bytes(&mut self, most: usize, too_long: Invalid) -> Result<&'a [u8], Invalid> {
        let length = self.u32()? as usize;
        if length > most {
            return Err(too_long);
        }
        self.0.split_off(..length).ok_or(Invalid::Short)
    }

    pub fn key(&mut self) -> Result<&'a [u8], Invalid> {
        self.bytes(MOST_KEY_BYTES, Invalid::Key)
    }

    pub fn value(&mut self) -> Result<&'a [u8], Invalid> {
        self.bytes(MOST_VALUE_BYTES, Invalid::Value)
    }

    /// A count, and so many items. Each takes some bytes, so a false count fails soon.
    pub fn items<T>(&mut self, item: Reader<'a, T>) -> Result<Items<'a, T>, Invalid> {
        let left = self.u32()?;
        let fields = *self;
        (0..left).try_for_each(|_| item(self).map(drop))?;
        Ok(Items { left, fields, item })
    }

    pub fn end(self) -> Result<(), Invalid> {
        self.0.is_empty().then_some(()).ok_or(Invalid::Surplus)
    }
}

type Reader<'a, T> = fn(&mut Fields<'a>) -> Result<T, Invalid>;

/// A list that has been read once, and found sound.
#[derive(Debug, Clone)]
pub struct Items<'a, T> {
    left: u32,
    fields: Fields<'a>,
    item: Reader<'a, T>,
}

impl<T> Iterator for Items<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.left = self.left.checked_sub(1)?;
        (self.item)(&mut self.fields).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl<T> ExactSizeIterator for Items<'_, T> {}
