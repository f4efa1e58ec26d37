//! A hostile guest on one side of a channel's connections, and erratic modules on the other.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use arbitrary::{Result, Unstructured};
use lostwax_channel::packet::{FULL_PAYLOAD_BYTES, Header, Operation, Ports};
use lostwax_channel::protocol::{GUEST_CID, Handle, Mailbox};
use lostwax_channel::{Doors, Exchange};

/// Each stream carries this, over and over.
const PERIOD: usize = 251;
const MOST_BYTES: usize = 4 * FULL_PAYLOAD_BYTES;

/// A connection, and how far its two streams have come at each end.
#[derive(Default)]
struct Call {
    module: Option<UnixStream>,
    guest_sent: usize,
    module_read: usize,
    module_sent: usize,
    guest_read: usize,
    /// The guest's latest, which has its credit.
    header: Header,
}

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (doors, (door, ours)) = (Doors::default(), Mailbox::pair().expect("sockets"));
    doors.set(0, Some(ours));
    let mut exchange = Exchange::new(doors).expect("an epoll");
    let pattern: Vec<_> = (0..MOST_BYTES + PERIOD)
        .map(|at| (at % PERIOD) as u8)
        .collect();
    let part = |at: usize, length: usize| &pattern[at % PERIOD..][..length];
    let mut calls = BTreeMap::<Ports, Call>::new();
    while !input.is_empty() {
        let ports = Ports {
            guest: input.int_in_range(0..=2)?,
            host: input.ratio(1, 16)?.into(),
        };
        let length = input.int_in_range(0..=MOST_BYTES)? >> input.int_in_range(0..=16)?;
        let call = calls.entry(ports).or_default();
        match (input.int_in_range(0..=7)?, &mut call.module) {
            (0..=2, _) => {
                let header = header(input, ports, length, call.guest_read)?;
                let before = exchange.connections();
                exchange.hear_guest(&header, part(call.guest_sent, length));
                if exchange.connections() > before {
                    *call = answer(&door);
                }
                if header.source_cid == GUEST_CID && header.ports().is_some() {
                    call.header = header;
                    if header.operation() == Some(Operation::Data) {
                        call.guest_sent += length;
                    }
                }
            }
            (3, Some(module)) => {
                call.module_sent += module.write(part(call.module_sent, length)).unwrap_or(0);
            }
            (4, Some(module)) => {
                let mut bytes = vec![0; length];
                let read = module.read(&mut bytes).unwrap_or(0);
                assert!(bytes[..read] == *part(call.module_read, read));
                call.module_read += read;
                assert!(call.module_read <= call.guest_sent);
            }
            (5, Some(module)) => match input.int_in_range(0..=7)? {
                0 => _ = module.shutdown(Shutdown::Read),
                1 => _ = module.shutdown(Shutdown::Write),
                2 => call.module = None,
                _ => {}
            },
            _ => {
                exchange.hear_modules().expect("an epoll that works");
                let (has_news, room) = (exchange.has_news(), length + 1);
                let told = exchange.tell(room, |header, payload| {
                    assert!(payload.len() <= room && header.length == payload.len() as u32);
                    if !payload.is_empty() {
                        let ports = header.answer(Operation::Reset).ports();
                        let call = ports.and_then(|it| calls.get_mut(&it)).expect("a call");
                        assert!(payload == part(call.guest_read, payload.len()));
                        call.guest_read += payload.len();
                        let held =
                            (call.guest_read as u32).wrapping_sub(call.header.forwarded.get());
                        assert!(held <= call.header.window.get(), "beyond the credit");
                    }
                });
                assert_eq!(told.is_some(), has_news);
            }
        }
    }
    Ok(())
}

fn answer(door: &Mailbox) -> Call {
    let ((), mut handles) = door.receive().expect("a caller");
    let module: UnixStream = handles.take(Handle::Connection).expect("its socket");
    module.set_nonblocking(true).expect("a socket");
    Call {
        module: Some(module),
        ..Call::default()
    }
}

/// Most are nearly sound.
fn header(input: &mut Unstructured<'_>, to: Ports, length: usize, read: usize) -> Result<Header> {
    let operation = match input.ratio(1, 2)? {
        true => Operation::Data,
        false => *input.choose(&Operation::ALL)?,
    };
    let mut header = Header {
        length: (length as u32).into(),
        flags: input.int_in_range(0..=7u32)?.into(),
        window: (u32::MAX >> input.int_in_range(0..=31)?).into(),
        forwarded: (read as u32).into(),
        ..Header::to_host(to, operation)
    };
    match input.int_in_range(0..=31)? {
        1 => header.source_cid.set(input.arbitrary()?),
        2 => header.destination_cid.set(input.arbitrary()?),
        3 => header.kind.set(input.arbitrary()?),
        4 => header.operation.set(input.arbitrary()?),
        5 => header.length.set(input.arbitrary()?),
        6 => header.forwarded.set(input.arbitrary()?),
        _ => {}
    }
    Ok(header)
}
