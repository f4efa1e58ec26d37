//! Fixed newstyle negotiation.

use std::io::{self, Read, Write};
use std::sync::Arc;

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, IntoBytes};

use super::bits::{
    BASE_ALLOCATION, BASE_NAMESPACE, EXPORT_NAME_PADDING, GREETING, HandshakeFlags, OPTION_MAGIC,
    OPTION_REPLY_MAGIC, OptionHeader, OptionReply, TransmissionFlags, info, opt, rep,
};
use super::{ALLOCATION_CONTEXT, MAX_REQUEST_BYTES, discard, violation};
use crate::export::disk::{CHUNK, Disk};

/// Room for a name and a query, each of the protocol's longest, and more.
pub const MAX_OPTION_BYTES: u32 = 16 << 10;

/// What a client and the server agreed on.
pub struct Terms<D> {
    pub disk: Arc<D>,
    pub structured: bool,
    pub allocation: bool,
}

/// An error reply, after which negotiation goes on.
struct Refusal(u32, &'static str);

const MALFORMED: Refusal = Refusal(rep::ERR_INVALID, "the option's data is malformed");
/// The same for an image that is not exported and for one that does not exist.
const UNKNOWN: Refusal = Refusal(
    rep::ERR_UNKNOWN,
    "no image of this name is exported; see `lostwax-images export --help`",
);

/// `exported` gives the disks of the moment. Returns `None` if the client chose none.
pub fn negotiate<D: Disk>(
    stream: &mut (impl Read + Write),
    exported: impl Fn() -> Vec<Arc<D>>,
) -> io::Result<Option<Terms<D>>> {
    let offered = U16::new(HandshakeFlags::all().bits() as u16);
    stream.write_all(&[&GREETING[..], &OPTION_MAGIC, offered.as_bytes()].concat())?;
    let flags = HandshakeFlags::from_bits(U32::read_from_io(&mut *stream)?.get());
    let flags = flags.ok_or_else(|| violation("unknown handshake flags"))?;

    let mut haggle = Haggle::default();
    loop {
        let header = OptionHeader::read_from_io(&mut *stream)?;
        let (option, length) = (header.option.get(), header.length.get());
        if header.magic != OPTION_MAGIC {
            return Err(violation("an option without its magic number"));
        }
        let mut data = vec![0; length.min(MAX_OPTION_BYTES) as usize];
        if length > MAX_OPTION_BYTES {
            discard(stream, length)?;
        } else {
            stream.read_exact(&mut data)?;
        }

        if option == opt::EXPORT_NAME {
            // This option has no error reply.
            let disk = find(&exported(), &data).map_err(|Refusal(_, why)| violation(why))?;
            let mut reply = haggle.description(&*disk);
            if !flags.contains(HandshakeFlags::NO_ZEROES) {
                reply.extend(EXPORT_NAME_PADDING);
            }
            stream.write_all(&reply)?;
            return Ok(Some(haggle.terms(disk)));
        }

        let data = (length <= MAX_OPTION_BYTES).then_some(&data[..]);
        let chosen = haggle.answer(option, data, &exported());
        match chosen {
            Ok(_) => haggle.reply(option, rep::ACK, &[]),
            Err(Refusal(kind, why)) => haggle.reply(option, kind, &[why.as_bytes()]),
        }
        stream.write_all(&std::mem::take(&mut haggle.replies))?;
        match (option, chosen) {
            (opt::GO, Ok(Some(disk))) => return Ok(Some(haggle.terms(disk))),
            (opt::ABORT, _) => return Ok(None),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Haggle {
    structured: bool,
    /// The export for which `base:allocation` was selected.
    allocation_of: Option<String>,
    replies: Vec<u8>,
}

impl Haggle {
    /// Adds all replies but the last. Returns the disk that was described.
    fn answer<D: Disk>(
        &mut self,
        option: u32,
        data: Option<&[u8]>,
        disks: &[Arc<D>],
    ) -> Result<Option<Arc<D>>, Refusal> {
        if option == opt::SET_META_CONTEXT {
            self.allocation_of = None;
        }
        let data = data.ok_or(Refusal(rep::ERR_TOO_BIG, "the option is too long"))?;
        match option {
            opt::LIST | opt::STRUCTURED_REPLY if !data.is_empty() => return Err(MALFORMED),
            opt::ABORT => {}
            opt::STRUCTURED_REPLY => self.structured = true,
            opt::LIST => {
                for name in disks.iter().map(|disk| disk.name().as_bytes()) {
                    let length = U32::new(name.len() as u32);
                    self.reply(option, rep::SERVER, &[length.as_bytes(), name]);
                }
            }
            opt::INFO | opt::GO => return self.describe(option, Fields(data), disks).map(Some),
            opt::LIST_META_CONTEXT | opt::SET_META_CONTEXT => {
                self.contexts(option, Fields(data), disks)?;
            }
            _ => return Err(Refusal(rep::ERR_UNSUP, "the server lacks this option")),
        }
        Ok(None)
    }

    fn describe<D: Disk>(
        &mut self,
        option: u32,
        mut fields: Fields<'_>,
        disks: &[Arc<D>],
    ) -> Result<Arc<D>, Refusal> {
        let name = fields.text()?;
        // Whatever is asked for, all that there is to say is said.
        for _ in 0..fields.next::<U16>()?.get() {
            fields.next::<U16>()?;
        }
        fields.end()?;
        let disk = find(disks, name)?;
        let [least, preferred, most] = [1, CHUNK as u32, MAX_REQUEST_BYTES].map(u32::to_be_bytes);
        for (kind, content) in [
            (info::EXPORT, self.description(&*disk)),
            (info::BLOCK_SIZE, [least, preferred, most].concat()),
        ] {
            self.reply(option, rep::INFO, &[&kind.to_be_bytes(), &content]);
        }
        Ok(disk)
    }

    fn contexts<D: Disk>(
        &mut self,
        option: u32,
        mut fields: Fields<'_>,
        disks: &[Arc<D>],
    ) -> Result<(), Refusal> {
        let listing = option == opt::LIST_META_CONTEXT;
        if !listing && !self.structured {
            return Err(Refusal(
                rep::ERR_INVALID,
                "ask for structured replies first",
            ));
        }
        let name = fields.text()?;
        let queries = fields.next::<U32>()?.get();
        let mut matched = listing && queries == 0;
        for _ in 0..queries {
            let query = fields.text()?;
            matched |= query == BASE_ALLOCATION || (listing && query == BASE_NAMESPACE);
        }
        fields.end()?;
        let disk = find(disks, name)?;
        if matched {
            let id = ALLOCATION_CONTEXT.to_be_bytes();
            self.reply(option, rep::META_CONTEXT, &[&id, BASE_ALLOCATION]);
            if !listing {
                self.allocation_of = Some(disk.name().into());
            }
        }
        Ok(())
    }

    /// The size and the transmission flags.
    fn description(&self, disk: &impl Disk) -> Vec<u8> {
        let mut flags = TransmissionFlags::all();
        flags.set(TransmissionFlags::SEND_DF, self.structured);
        [&disk.size().to_be_bytes()[..], &flags.bits().to_be_bytes()].concat()
    }

    fn terms<D: Disk>(&self, disk: Arc<D>) -> Terms<D> {
        Terms {
            structured: self.structured,
            allocation: self.allocation_of.as_deref() == Some(disk.name()),
            disk,
        }
    }

    fn reply(&mut self, option: u32, kind: u32, parts: &[&[u8]]) {
        let data = parts.concat();
        let header = OptionReply {
            magic: OPTION_REPLY_MAGIC.into(),
            option: option.into(),
            kind: kind.into(),
            length: (data.len() as u32).into(),
        };
        self.replies.extend(header.as_bytes().iter().chain(&data));
    }
}

fn find<D: Disk>(disks: &[Arc<D>], name: &[u8]) -> Result<Arc<D>, Refusal> {
    let found = disks.iter().find(|disk| disk.name().as_bytes() == name);
    found.cloned().ok_or(UNKNOWN)
}

/// What is left of an option's data.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn next<T: FromBytes>(&mut self) -> Result<T, Refusal> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| MALFORMED)?;
        self.0 = rest;
        Ok(value)
    }

    fn text(&mut self) -> Result<&'a [u8], Refusal> {
        let length = self.next::<U32>()?.get() as usize;
        self.0.split_off(..length).ok_or(MALFORMED)
    }

    fn end(self) -> Result<(), Refusal> {
        self.0.is_empty().then_some(()).ok_or(MALFORMED)
    }
}
