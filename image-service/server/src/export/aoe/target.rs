//! One disk's answers to AoE frames.

use std::ops::Range;

use lostwax_store::AoeAddress;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::bits::{
    Ata, BROADCAST, Config, ETHER_TYPE, ETHERNET_HEADER_BYTES, FLAG_ERROR, FLAG_RESPONSE,
    GROUP_BIT, Header, MIN_FRAME_BYTES, Mac, SECTOR_BYTES, VERSION, VERSION_MASK, ata, command,
    error, query,
};
use super::identify::identify;
use crate::export::disk::{CHUNK, Disk, Fault, Piece, by_chunk};
use crate::export::meters::Meters;

/// How many requests an initiator may have waiting.
const BUFFERS: u16 = 32;
const FIRMWARE: u16 = 1;

/// Initiators read in small steps, so the chunks after one are fetched when it is entered.
const READ_AHEAD_BYTES: u64 = 8 * CHUNK;

/// The server's place on the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub mac: Mac,
    pub mtu: usize,
}

impl Port {
    /// The most that fit in a frame.
    pub fn sectors(self) -> u8 {
        let headers = size_of::<Header>() + size_of::<Ata>() - ETHERNET_HEADER_BYTES;
        let sectors = self.mtu.saturating_sub(headers) / SECTOR_BYTES as usize;
        sectors.try_into().unwrap_or(u8::MAX)
    }
}

pub struct Request<'a> {
    header: Header,
    arguments: &'a [u8],
}

impl<'a> Request<'a> {
    /// Takes only a request that one station sent to this port, or to all.
    pub fn parse(frame: &'a [u8], port: Port) -> Option<Self> {
        let (header, arguments) = Header::read_from_prefix(frame).ok()?;
        let wanted = header.ether_type == ETHER_TYPE
            && header.version_and_flags & FLAG_RESPONSE == 0
            && header.source[0] & GROUP_BIT == 0
            && [port.mac, BROADCAST].contains(&header.destination);
        wanted.then_some(Self { header, arguments })
    }

    /// Only discovery may ask every disk at once.
    pub fn is_for(&self, address: AoeAddress) -> bool {
        let (shelf, slot) = (self.header.shelf.get(), self.header.slot);
        let discovery = self.header.command == command::CONFIG;
        (shelf == address.shelf() || discovery && shelf == AoeAddress::ANY_SHELF)
            && (slot == address.slot() || discovery && slot == AoeAddress::ANY_SLOT)
    }
}

/// What takes the place of a good answer.
enum Failure {
    Silence,
    Aoe(u8),
    Ata(u8),
}

pub struct Target<'a> {
    pub port: Port,
    pub address: AoeAddress,
    pub disk: &'a dyn Disk,
    pub meters: &'a Meters,
}

impl Target<'_> {
    /// The frame that tells everyone of the disk, unasked.
    pub fn announcement(&self) -> Vec<u8> {
        let mut header = Header::new_zeroed();
        (header.source, header.command) = (BROADCAST, command::CONFIG);
        self.frame(&header, 0, &[&self.config()])
    }

    pub fn answer(&self, request: &Request<'_>) -> Option<Vec<u8>> {
        let Request { header, arguments } = request;
        self.meters.requests.increment(1);
        let outcome = match header.command {
            _ if header.version_and_flags & VERSION_MASK != VERSION => {
                Err(Failure::Aoe(error::UNSUPPORTED_VERSION))
            }
            command::ATA => self.ata(header, arguments),
            command::CONFIG => self.query(header, arguments),
            _ => Err(Failure::Aoe(error::UNKNOWN_COMMAND)),
        };
        match outcome {
            Ok(frame) => Some(frame),
            Err(Failure::Silence) => None,
            Err(Failure::Aoe(error)) => Some(self.frame(header, error, &[])),
            Err(Failure::Ata(error)) => {
                let (mut registers, _) = Ata::read_from_prefix(arguments).ok()?;
                registers.command_or_status = ata::STATUS_READY | ata::STATUS_ERROR;
                registers.feature_or_error = error;
                Some(self.frame(header, 0, &[registers.as_bytes()]))
            }
        }
    }

    /// The config string is the image's name, and cannot be set.
    fn query(&self, header: &Header, arguments: &[u8]) -> Result<Vec<u8>, Failure> {
        const BAD: Failure = Failure::Aoe(error::BAD_ARGUMENT);
        let (config, text) = Config::read_from_prefix(arguments).map_err(|_| BAD)?;
        let text = text.get(..config.length.get().into()).ok_or(BAD);
        let name = self.disk.name().as_bytes();
        let (matches, error) = match config.version_and_query & !VERSION_MASK {
            query::READ => (true, 0),
            query::TEST => (name == text?, 0),
            query::TEST_PREFIX => (name.starts_with(text?), 0),
            query::SET | query::FORCE_SET => (true, error::CONFIG_PRESENT),
            _ => return Err(BAD),
        };
        let frame = matches.then(|| self.frame(header, error, &[&self.config()]));
        frame.ok_or(Failure::Silence)
    }

    fn config(&self) -> Vec<u8> {
        let name = self.disk.name().as_bytes();
        let config = Config {
            buffers: BUFFERS.into(),
            firmware: FIRMWARE.into(),
            sectors: self.port.sectors(),
            version_and_query: VERSION | query::READ,
            length: (name.len() as u16).into(),
        };
        [config.as_bytes(), name].concat()
    }

    fn ata(&self, header: &Header, arguments: &[u8]) -> Result<Vec<u8>, Failure> {
        let asked = Ata::read_from_prefix(arguments);
        let (asked, _) = asked.map_err(|_| Failure::Aoe(error::BAD_ARGUMENT))?;
        let mut registers = Ata {
            command_or_status: ata::STATUS_READY,
            feature_or_error: 0,
            ..asked
        };
        let command = asked.command_or_status;
        if asked.flags & ata::FLAG_WRITE != 0
            || matches!(command, ata::WRITE_SECTORS | ata::WRITE_SECTORS_EXT)
        {
            self.meters.refused_writes.increment(1);
            return Err(Failure::Ata(ata::ERROR_ABORTED));
        }
        match command {
            ata::READ_SECTORS | ata::READ_SECTORS_EXT => {
                let pieces = self.read(self.range(&asked)?)?;
                let mut parts = vec![registers.as_bytes()];
                parts.extend(pieces.iter().map(Piece::bytes));
                return Ok(self.frame(header, 0, &parts));
            }
            ata::IDENTIFY_DEVICE => {
                let page = identify(self.disk.name(), self.disk_sectors());
                return Ok(self.frame(header, 0, &[registers.as_bytes(), &page]));
            }
            ata::CHECK_POWER_MODE => registers.sectors = ata::POWER_MODE_ACTIVE,
            ata::FLUSH_CACHE | ata::FLUSH_CACHE_EXT => {}
            _ => return Err(Failure::Ata(ata::ERROR_ABORTED)),
        }
        Ok(self.frame(header, 0, &[registers.as_bytes()]))
    }

    /// Zeros fill up the last one.
    fn disk_sectors(&self) -> u64 {
        self.disk.size().div_ceil(SECTOR_BYTES)
    }

    fn range(&self, asked: &Ata) -> Result<Range<u64>, Failure> {
        // To ATA, a count of 0 is the largest.
        if !(1..=self.port.sectors()).contains(&asked.sectors) {
            return Err(Failure::Aoe(error::BAD_ARGUMENT));
        }
        let bytes = asked.lba.iter().rev();
        let mut first = bytes.fold(0, |lba, byte| lba << 8 | u64::from(*byte));
        if asked.flags & ata::FLAG_LBA48 == 0 {
            first &= ata::LBA28_MASK;
        }
        let end = first + u64::from(asked.sectors);
        if end > self.disk_sectors() {
            return Err(Failure::Ata(ata::ERROR_NO_SUCH_SECTOR));
        }
        Ok(first * SECTOR_BYTES..end * SECTOR_BYTES)
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<Piece>, Failure> {
        let border = range.start.next_multiple_of(CHUNK);
        if border < range.end {
            let next = border + CHUNK;
            self.disk.expect(next..next + READ_AHEAD_BYTES);
        }
        let pieces = by_chunk(range).map(|range| Piece::read(self.disk, range));
        pieces.collect::<Result<_, _>>().map_err(|fault| {
            self.meters.count(fault);
            match fault {
                Fault::Damaged => Failure::Ata(ata::ERROR_UNCORRECTABLE),
                // The initiator asks again, as it does for a frame that was lost.
                Fault::Outage | Fault::Withdrawn => Failure::Silence,
            }
        })
    }

    fn frame(&self, request: &Header, error: u8, parts: &[&[u8]]) -> Vec<u8> {
        let failed = if error == 0 { 0 } else { FLAG_ERROR };
        let header = Header {
            destination: request.source,
            source: self.port.mac,
            ether_type: ETHER_TYPE.into(),
            version_and_flags: VERSION | FLAG_RESPONSE | failed,
            error,
            shelf: self.address.shelf().into(),
            slot: self.address.slot(),
            ..*request
        };
        let mut frame = [&[header.as_bytes()], parts].concat().concat();
        frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
        frame
    }
}
