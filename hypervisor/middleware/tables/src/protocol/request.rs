//! The requests. Each borrows from the bytes that it came in.

use super::{Fields, Invalid, Items, LANES, MAGIC, MOST_USAGE_SPACES, Space, VERSION};

const TAKE: u8 = 1;
const NO_VALUES: u8 = 1;
const BACKWARD: u8 = 1;
const HAS_UPPER: u8 = 2;
const FOLLOW: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Hello,
    Get,
    Scan,
    Count,
    Commit,
    Usage,
}

impl TryFrom<u8> for Op {
    type Error = Invalid;

    fn try_from(op: u8) -> Result<Self, Invalid> {
        Ok(match op {
            1 => Self::Hello,
            2 => Self::Get,
            3 => Self::Scan,
            4 => Self::Count,
            5 => Self::Commit,
            6 => Self::Usage,
            _ => return Err(Invalid::Op(op)),
        })
    }
}

/// Any but a commit, which may be too long for memory, and is read change by change.
#[derive(Debug, Clone)]
pub enum Request<'a> {
    Hello(Hello),
    Get(Get<'a>),
    Scan(Scan<'a>),
    Count(Count<'a>),
    Usage(Items<'a, Space>),
}

impl<'a> Request<'a> {
    pub fn parse(op: Op, body: &'a [u8]) -> Result<Self, Invalid> {
        let mut fields = Fields(body);
        let request = match op {
            Op::Hello => Self::Hello(Hello::read(&mut fields)?),
            Op::Get => Self::Get(Get::read(&mut fields)?),
            Op::Scan => Self::Scan(Scan::read(&mut fields)?),
            Op::Count => Self::Count(Count::read(&mut fields)?),
            Op::Usage if { fields }.u32()? > MOST_USAGE_SPACES => return Err(Invalid::Spaces),
            Op::Usage => Self::Usage(fields.items(Fields::space)?),
            Op::Commit => return Err(Invalid::Op(5)),
        };
        fields.end().map(|()| request)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Hello {
    pub claim: u64,
    pub takes: bool,
}

impl Hello {
    pub const MOST_BYTES: usize = 1 << 10;

    fn read(fields: &mut Fields<'_>) -> Result<Self, Invalid> {
        if fields.array()? != *MAGIC {
            return Err(Invalid::Magic);
        }
        match fields.u16()? {
            VERSION => Ok(Self {
                claim: fields.u64()?,
                takes: fields.flags(TAKE)? == TAKE,
            }),
            other => Err(Invalid::Version(other)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place<'a> {
    pub space: Space,
    pub key: &'a [u8],
}

impl<'a> Place<'a> {
    fn read(fields: &mut Fields<'a>) -> Result<Self, Invalid> {
        let (space, key) = (fields.space()?, fields.key()?);
        Ok(Self { space, key })
    }
}

#[derive(Debug, Clone)]
pub struct Get<'a> {
    pub wants_values: bool,
    pub places: Items<'a, Place<'a>>,
}

impl<'a> Get<'a> {
    fn read(fields: &mut Fields<'a>) -> Result<Self, Invalid> {
        Ok(Self {
            wants_values: fields.flags(NO_VALUES)? != NO_VALUES,
            places: fields.items(Place::read)?,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Bounds<'a> {
    pub lower: &'a [u8],
    /// The first key that is left out.
    pub upper: Option<&'a [u8]>,
}

impl<'a> Bounds<'a> {
    fn read(fields: &mut Fields<'a>, flags: u8) -> Result<Self, Invalid> {
        // The least key after one of the greatest length is longer than that.
        let mut bound = || fields.bytes(super::MOST_KEY_BYTES + 1, Invalid::Key);
        Ok(Self {
            lower: bound()?,
            upper: (flags & HAS_UPPER != 0).then(bound).transpose()?,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Scan<'a> {
    pub space: Space,
    pub is_backward: bool,
    pub bounds: Bounds<'a>,
    /// Where each value is a key.
    pub rows: Option<Space>,
    pub most_entries: u32,
    pub most_bytes: u32,
}

impl<'a> Scan<'a> {
    fn read(fields: &mut Fields<'a>) -> Result<Self, Invalid> {
        let space = fields.space()?;
        let flags = fields.flags(BACKWARD | HAS_UPPER | FOLLOW)?;
        Ok(Self {
            space,
            is_backward: flags & BACKWARD != 0,
            bounds: Bounds::read(fields, flags)?,
            rows: (flags & FOLLOW != 0).then(|| fields.space()).transpose()?,
            most_entries: fields.u32()?,
            most_bytes: fields.u32()?,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Count<'a> {
    pub space: Space,
    pub bounds: Bounds<'a>,
    pub most: u32,
}

impl<'a> Count<'a> {
    fn read(fields: &mut Fields<'a>) -> Result<Self, Invalid> {
        let (space, flags) = (fields.space()?, fields.flags(HAS_UPPER)?);
        Ok(Self {
            space,
            bounds: Bounds::read(fields, flags)?,
            most: fields.u32()?,
        })
    }
}

/// What comes before a commit's changes.
#[derive(Debug, Clone, Copy)]
pub struct Commit {
    pub lane: u16,
    pub serial: u64,
    pub changes: u32,
}

impl Commit {
    pub const BYTES: usize = 14;

    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Invalid> {
        let commit = Self {
            lane: fields.u16()?,
            serial: fields.u64()?,
            changes: fields.u32()?,
        };
        let is_sound = commit.lane < LANES && commit.serial > 0;
        is_sound.then_some(commit).ok_or(Invalid::Lane)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change<'a> {
    Put(Place<'a>, &'a [u8]),
    Insert(Place<'a>, &'a [u8]),
    Delete(Place<'a>),
    Drop(Space),
}

impl<'a> Change<'a> {
    pub fn read(fields: &mut Fields<'a>) -> Result<Self, Invalid> {
        Ok(match fields.u8()? {
            1 => Self::Put(Place::read(fields)?, fields.value()?),
            2 => Self::Insert(Place::read(fields)?, fields.value()?),
            3 => Self::Delete(Place::read(fields)?),
            4 => Self::Drop(fields.space()?),
            other => return Err(Invalid::Change(other)),
        })
    }
}
