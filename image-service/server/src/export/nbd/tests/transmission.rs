use std::io;
use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::Script;
use crate::export::disk::{CHUNK, Fault};
use crate::export::memory::{Memory, SIZE};
use crate::export::meters::Meters;
use crate::export::nbd::MAX_REQUEST_BYTES;
use crate::export::nbd::bits::*;
use crate::export::nbd::handshake::Terms;
use crate::export::nbd::transmission::Session;

fn request(command: u16, flags: u16, offset: u64, length: u64) -> Request {
    Request {
        magic: REQUEST_MAGIC.into(),
        flags: flags.into(),
        command: command.into(),
        cookie: offset.wrapping_add(length).into(),
        offset: offset.into(),
        length: (length as u32).into(),
    }
}

#[derive(Debug, Default, PartialEq)]
struct Answer {
    error: u32,
    /// Of a read, with its holes as zeros. Of a block status, the payload.
    bytes: Vec<u8>,
    hole_bytes: u64,
}

fn take<T: FromBytes>(said: &mut &[u8]) -> T {
    T::read_from_io(said).unwrap()
}

fn parse(said: &mut &[u8], to: &Request) -> Answer {
    let mut answer = Answer::default();
    if said.starts_with(&SIMPLE_REPLY_MAGIC.to_be_bytes()) {
        let header: SimpleReply = take(said);
        assert_eq!(header.cookie, to.cookie);
        answer.error = header.error.get();
        if (to.command.get(), answer.error) == (cmd::READ, 0) {
            answer.bytes = said.split_off(..to.length.get() as usize).unwrap().into();
        }
        return answer;
    }
    loop {
        let header: StructuredReply = take(said);
        assert!(header.magic == STRUCTURED_REPLY_MAGIC && header.cookie == to.cookie);
        let mut payload = said.split_off(..header.length.get() as usize).unwrap();
        let kind = header.kind.get();
        if matches!(kind, reply_type::OFFSET_DATA | reply_type::OFFSET_HOLE) {
            assert_eq!(
                take::<U64>(&mut payload),
                to.offset + answer.bytes.len() as u64
            );
            assert!(!payload.is_empty());
        }
        match kind {
            reply_type::ERROR => answer.error = take::<U32>(&mut payload).get(),
            reply_type::OFFSET_HOLE => {
                let length = take::<U32>(&mut payload).get();
                answer.hole_bytes += u64::from(length);
                answer.bytes.extend_from_slice(&vec![0; length as usize]);
            }
            _ => answer.bytes.extend_from_slice(payload),
        }
        if header.flags == REPLY_FLAG_DONE {
            return answer;
        }
    }
}

struct Client {
    disk: Arc<Memory>,
    structured: bool,
    patience: Duration,
}

impl Client {
    fn new(structured: bool) -> Self {
        Self {
            disk: Arc::new(Memory::new("disk", SIZE)),
            structured,
            patience: Duration::ZERO,
        }
    }

    fn send(&self, input: &[u8]) -> (io::Result<()>, Vec<u8>) {
        let session = Session {
            terms: Terms {
                disk: self.disk.clone(),
                structured: self.structured,
                allocation: self.structured,
            },
            meters: &Meters::new("nbd"),
            patience: self.patience,
        };
        let mut script = Script::new(&[]);
        (session.serve(input, &mut script), script.output)
    }

    /// Sends all the requests before it reads any answer.
    fn ask(&self, requests: &[Request]) -> Vec<Answer> {
        let mut input = Vec::new();
        for request in requests {
            input.extend_from_slice(request.as_bytes());
            if request.command == cmd::WRITE {
                input.extend_from_slice(&vec![0x25; request.length.get() as usize]);
            }
        }
        let (outcome, said) = self.send(&input);
        outcome.unwrap();
        let mut said = &said[..];
        let answers = requests.iter().map(|to| parse(&mut said, to)).collect();
        assert!(said.is_empty());
        answers
    }
}

#[test]
fn holes_cross_no_wire_unless_one_piece_is_asked_for() {
    let whole = CommandFlags::DF.bits();
    let answers = Client::new(true).ask(&[0, whole].map(|it| request(cmd::READ, it, 0, SIZE)));
    assert_eq!(
        [answers[0].hole_bytes, answers[1].hole_bytes],
        [5 * CHUNK, 0]
    );
    assert!(answers[0].bytes == answers[1].bytes);
}

#[test]
fn block_status_gives_runs_within_the_request() {
    let status = |flags| {
        let asked = request(cmd::BLOCK_STATUS, flags, CHUNK - 5, 6 * CHUNK + 6);
        let bytes = Client::new(true).ask(&[asked]).remove(0).bytes;
        let words = <[U32]>::ref_from_bytes(&bytes).unwrap().iter();
        words.map(|it| u64::from(it.get())).collect::<Vec<_>>()
    };
    assert_eq!(
        status(0),
        [0, CHUNK + 5, 0, 2 * CHUNK, 3, 3 * CHUNK, 0, 1, 3]
    );
    assert_eq!(status(CommandFlags::REQ_ONE.bits()), [0, CHUNK + 5, 0]);
}

#[test]
fn damage_anywhere_in_a_read_is_an_io_error_and_the_connection_goes_on() {
    for (structured, flags) in [(false, 0), (true, 0), (true, CommandFlags::DF.bits())] {
        for (command, chunk) in [(cmd::READ, 0), (cmd::READ, 20), (cmd::CACHE, 12)] {
            let client = Client::new(structured);
            client.disk.faults.lock().push((chunk, Fault::Damaged));
            let answers = client.ask(&[request(command, flags, 0, SIZE); 2]);
            assert_eq!([answers[0].error, answers[1].error], [errno::EIO, 0]);
            assert!(client.disk.bytes(0..SIZE).starts_with(&answers[0].bytes));
        }
    }
}

#[test]
fn a_read_outlasts_an_outage_for_as_long_as_its_patience() {
    for (patience, error) in [(Duration::MAX, 0), (Duration::ZERO, errno::EIO)] {
        let mut client = Client::new(true);
        client.patience = patience;
        client.disk.faults.lock().extend([(1, Fault::Outage); 2]);
        assert_eq!(
            client.ask(&[request(cmd::READ, 0, 0, SIZE)])[0].error,
            error
        );
    }
}

#[test]
fn requests_that_wait_are_fetched_ahead() {
    let client = Client::new(true);
    client.ask(&[5, 19, 11].map(|at| request(cmd::READ, 0, at * CHUNK, 512)));
    let expected = [5, 19, 11].map(|at| at * CHUNK..at * CHUNK + 512);
    assert_eq!(client.disk.expected.lock()[..3], expected);
}

#[test]
fn nothing_past_the_maximum_block_size_is_read_or_awaited() {
    let mut client = Client::new(false);
    client.disk = Arc::new(Memory::new("large", 1 << 40));
    let length = u64::from(MAX_REQUEST_BYTES) + 1;
    assert_eq!(
        client.ask(&[request(cmd::READ, 0, 0, length)])[0].error,
        errno::EINVAL
    );
    for fatal in [request(cmd::WRITE, 0, 0, length).as_bytes(), &[0; 28]] {
        assert_eq!(
            client.send(fatal).0.unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}

#[test]
fn nothing_is_answered_after_a_disconnect() {
    let requests = [cmd::DISC, cmd::READ].map(|command| request(command, 0, 0, 0));
    let (outcome, said) = Client::new(true).send(requests.as_bytes());
    assert!(outcome.is_ok() && said.is_empty());
}

fn any_request() -> impl Strategy<Value = Request> {
    let near_border = (0..22_u64, 0..3_u64).prop_map(|(n, by)| (n * CHUNK + by).saturating_sub(1));
    let amount = prop_oneof![0..SIZE / 2, 0..3_u64, near_border];
    let offset = prop_oneof![9 => amount.clone(), 1 => u64::MAX - CHUNK..];
    let command = prop_oneof![
        Just(cmd::READ),
        (0..10_u16).prop_filter("", |it| *it != cmd::DISC)
    ];
    let flags = prop_oneof![3 => Just(0), 1 => 0..32_u16];
    (command, flags, offset, amount).prop_map(|(a, b, c, d)| request(a, b, c, d))
}

proptest! {
    #[test]
    fn any_pipeline_gets_the_true_bytes_or_the_right_error(
        structured in any::<bool>(),
        requests in vec(any_request(), 1..5),
    ) {
        let client = Client::new(structured);
        for (asked, answer) in requests.iter().zip(client.ask(&requests)) {
            let (start, length) = (asked.offset.get(), u64::from(asked.length.get()));
            let valid = start.saturating_add(length) <= SIZE && asked.flags & !0b1101 == 0;
            let error = match asked.command.get() {
                cmd::WRITE | cmd::WRITE_ZEROES | cmd::TRIM => errno::EPERM,
                cmd::READ | cmd::CACHE | cmd::FLUSH if valid => 0,
                cmd::BLOCK_STATUS if valid && structured && length > 0 => 0,
                _ => errno::EINVAL,
            };
            prop_assert_eq!(answer.error, error);
            if (asked.command.get(), error) == (cmd::READ, 0) {
                prop_assert!(answer.bytes == client.disk.bytes(start..start + length));
            }
        }
    }
}
