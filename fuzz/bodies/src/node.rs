//! A node's start and its copy, from a service that lies or on a disk whose map is damaged.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use crc::{CRC_32_ISCSI, Crc};
use lostwax_hal::{Attachment, Datagrams, Disk, DiskError, DiskInfo, DiskOp, Span, TRANSFER_BYTES};
use lostwax_sim::clock::FakeClock;
use lostwax_stream::{Found, Service, StartError, Startup, Turn};
use lostwax_wire::{CHUNK_BYTES, Key, MacAddress, State};

use crate::damage::damage;
use crate::peer::{DISK_CHUNKS, MAP_CHUNK, Peer, credentials};

const PAGE_BYTES: usize = 4096;
const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// A page's header and the bits of this small view.
const USED_BYTES: usize = 32;

/// Far more than a copy of this view takes.
const POLLS: usize = 500;

pub fn hostile_service(input: &mut Unstructured<'_>) -> Result<()> {
    let tamper = |body: Vec<u8>| match input.ratio(3, 4) {
        Ok(false) => damage(input, body.clone()).unwrap_or(body),
        _ => body,
    };
    _ = boot(&mut MemoryDisk::new(), State::New, POLLS, tamper);
    Ok(())
}

pub fn damaged_map(input: &mut Unstructured<'_>) -> Result<()> {
    let mut disk = MemoryDisk::new();
    let polls = input.int_in_range(0..=12)?;
    boot(&mut disk, State::New, polls, |body| body).expect("a first boot");

    let mut sealed_copies = 0;
    // They follow the copies of the two tables.
    for chunk in [MAP_CHUNK + 2, MAP_CHUNK + 3] {
        let page = &mut disk.bytes[chunk as usize * CHUNK_BYTES..][..PAGE_BYTES];
        let (content, checksum) = page.split_last_chunk_mut().expect("a page");
        assert!(content.starts_with(b"LWFM"), "the map has moved");
        let length = *input.choose(&[USED_BYTES, USED_BYTES, content.len()])?;
        let mut damaged = damage(input, content[..length].to_vec())?;
        damaged.resize(length, 0);
        content[..length].copy_from_slice(&damaged);
        let right = CRC32C.checksum(content).to_le_bytes();
        if input.ratio(3, 4)? {
            *checksum = right;
        }
        sealed_copies += usize::from(*checksum == right);
    }

    let before = disk.bytes.clone();
    match boot(&mut disk, State::Streaming, POLLS, |body| body) {
        Ok(complete) => assert!(complete && sealed_copies > 0),
        Err(StartError::MapLost(_)) => assert!(disk.bytes == before, "a lost map was written"),
        Err(error) => panic!("{error}"),
    }
    Ok(())
}

/// Says whether the copy was complete within so many polls.
fn boot(
    disk: &mut MemoryDisk,
    state: State,
    polls: usize,
    tamper: impl FnMut(Vec<u8>) -> Vec<u8>,
) -> Result<bool, StartError> {
    let line = Line {
        peer: Peer::new(state),
        tamper,
        arriving: VecDeque::new(),
    };
    let service = &mut Service::new(line, credentials(), Key::new([0x5E; 32]), 1);
    service.give_up_after(Duration::from_secs(1));
    let clock = &FakeClock::default();
    let mut startup = Startup { service, clock };
    let brief = startup.describe()?;
    let found = Found {
        info: disk.info.clone(),
        function: 0,
    };
    let binding = startup.bind(&brief, MacAddress([2; 6]), &[found])?;
    let mut engine = startup.open(binding, disk)?;
    Ok((0..polls).any(|_| {
        clock.advance(Duration::from_millis(50));
        engine.poll(disk, service, clock, Turn::Idle);
        engine.is_complete()
    }))
}

struct Line<F> {
    peer: Peer,
    tamper: F,
    arriving: VecDeque<Vec<u8>>,
}

impl<F: FnMut(Vec<u8>) -> Vec<u8>> Datagrams for Line<F> {
    fn payload_bytes(&self) -> usize {
        1472
    }

    fn backlog(&self) -> usize {
        256
    }

    fn send(&mut self, _: Duration, payload: &[u8]) {
        let answers = self.peer.answer(payload, &mut self.tamper);
        self.arriving.extend(answers);
    }

    fn receive(&mut self, _: Duration, into: &mut [u8]) -> Option<usize> {
        let datagram = self.arriving.pop_front()?;
        into.get_mut(..datagram.len())?.copy_from_slice(&datagram);
        Some(datagram.len())
    }
}

/// Does everything at once, and panics at a span that is not whole sectors of the disk.
struct MemoryDisk {
    info: DiskInfo,
    bytes: Vec<u8>,
    buffer: Vec<u8>,
}

impl MemoryDisk {
    fn new() -> Self {
        let bytes = vec![0; DISK_CHUNKS as usize * CHUNK_BYTES];
        let info = DiskInfo {
            serial: "S1".into(),
            model: "Disk".into(),
            wwn: None,
            bytes: bytes.len() as u64,
            sector_bytes: 512,
            rotational: false,
            attachment: Attachment::Sata { port: 0 },
        };
        let buffer = vec![0; TRANSFER_BYTES];
        Self {
            info,
            bytes,
            buffer,
        }
    }

    /// The span's bytes, and the buffer.
    fn sides(&mut self, span: Span) -> (&mut [u8], &mut [u8]) {
        assert!((span.offset | span.length).is_multiple_of(512));
        (
            &mut self.bytes[span.offset as usize..span.end() as usize],
            &mut self.buffer,
        )
    }
}

impl Disk for MemoryDisk {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    fn is_available(&self) -> bool {
        true
    }

    fn start(&mut self, op: DiskOp) {
        match op {
            DiskOp::Read(span) => {
                let (medium, buffer) = self.sides(span);
                buffer[..medium.len()].copy_from_slice(medium);
            }
            DiskOp::Write(span) => {
                let (medium, buffer) = self.sides(span);
                medium.copy_from_slice(&buffer[..medium.len()]);
            }
            DiskOp::Zero(span) => self.sides(span).0.fill(0),
            DiskOp::Flush => {}
        }
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        Poll::Ready(Ok(()))
    }
}
