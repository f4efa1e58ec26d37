use std::io;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use zerocopy::FromBytes;

use super::Script;
use crate::export::memory::{Memory, SIZE};
use crate::export::nbd::bits::{OPTION_REPLY_MAGIC, OptionReply, opt, rep};
use crate::export::nbd::handshake::{MAX_OPTION_BYTES, Terms, negotiate};

type Outcome = io::Result<Option<Terms<Memory>>>;

fn option(option: u32, data: &[u8]) -> Vec<u8> {
    let numbers = [option, data.len() as u32].map(u32::to_be_bytes).concat();
    [b"IHAVEOPT", &numbers[..], data].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

fn go(name: &str) -> Vec<u8> {
    option(opt::GO, &[text(name), vec![0, 0]].concat())
}

fn context(kind: u32, name: &str, query: &str) -> Vec<u8> {
    option(kind, &[text(name), vec![0, 0, 0, 1], text(query)].concat())
}

/// Also returns what followed the greeting.
fn converse(flags: u32, options: &[Vec<u8>]) -> (Outcome, Vec<u8>) {
    let input = [&flags.to_be_bytes()[..], &options.concat()].concat();
    let mut script = Script::new(&input);
    let disks = || ["a", "b"].map(|it| Arc::new(Memory::new(it, SIZE))).into();
    let outcome = negotiate(&mut script, disks);
    let said = script.output.strip_prefix(b"NBDMAGICIHAVEOPT\0\x03");
    (outcome, said.unwrap().into())
}

/// The option and the kind of each reply.
fn replies(mut said: &[u8]) -> Vec<(u32, u32)> {
    let mut replies = Vec::new();
    while !said.is_empty() {
        let (header, rest) = OptionReply::read_from_prefix(said).unwrap();
        assert_eq!(header.magic, OPTION_REPLY_MAGIC);
        replies.push((header.option.get(), header.kind.get()));
        said = &rest[header.length.get() as usize..];
    }
    replies
}

#[test]
fn an_old_client_names_its_export_and_gets_the_padding_that_it_expects() {
    for (flags, padding) in [(0, 124), (1, 124), (3, 0)] {
        let (outcome, said) = converse(flags, &[option(opt::EXPORT_NAME, b"b")]);
        assert_eq!(outcome.unwrap().unwrap().disk.name, "b");
        let flags = [0x05, 0x03];
        assert_eq!(
            said,
            [&SIZE.to_be_bytes()[..], &flags, &vec![0; padding]].concat()
        );
    }
    let (outcome, said) = converse(3, &[option(opt::EXPORT_NAME, b"c")]);
    assert!(outcome.is_err() && said.is_empty());
}

#[test]
fn a_refused_option_does_not_end_the_negotiation() {
    let long = vec![0; MAX_OPTION_BYTES as usize + 1];
    for (refused, error) in [
        (go("c"), rep::ERR_UNKNOWN),
        (go(""), rep::ERR_UNKNOWN),
        (option(5, b""), rep::ERR_UNSUP),
        (option(opt::LIST, b"x"), rep::ERR_INVALID),
        (option(opt::GO, &text("a")), rep::ERR_INVALID),
        (option(opt::GO, &[0xff; 6]), rep::ERR_INVALID),
        (option(opt::GO, &long), rep::ERR_TOO_BIG),
        (context(opt::SET_META_CONTEXT, "a", ""), rep::ERR_INVALID),
    ] {
        let (outcome, said) = converse(3, &[refused, go("a")]);
        let kinds: Vec<_> = replies(&said).into_iter().map(|it| it.1).collect();
        assert_eq!(kinds, [error, rep::INFO, rep::INFO, rep::ACK]);
        assert_eq!(outcome.unwrap().unwrap().disk.name, "a");
    }
}

#[test]
fn what_cannot_be_followed_ends_it() {
    let endless = [&b"IHAVEOPT"[..], &[0, 0, 0, 7], &[0xff; 4]].concat();
    for (flags, first) in [(4, vec![]), (3, vec![0; 16]), (3, endless)] {
        let (outcome, said) = converse(flags, &[first, go("a")]);
        assert_eq!(outcome.err().unwrap().kind(), io::ErrorKind::InvalidData);
        assert!(said.is_empty());
    }
    let (outcome, said) = converse(3, &[option(opt::ABORT, b""), go("a")]);
    assert!(outcome.unwrap().is_none());
    assert_eq!(replies(&said), [(opt::ABORT, rep::ACK)]);
}

#[test]
fn block_status_needs_the_last_selection_to_be_for_the_chosen_export() {
    let set = |name, query| context(opt::SET_META_CONTEXT, name, query);
    let list = |name, query| context(opt::LIST_META_CONTEXT, name, query);
    let all = "base:allocation";
    for (asked, named, selected) in [
        (vec![set("a", all)], 1, true),
        (vec![set("a", all), list("a", "base:")], 2, true),
        (vec![list("a", all)], 1, false),
        (vec![set("a", "base:")], 0, false),
        (vec![set("b", all)], 1, false),
        (vec![set("a", all), set("c", all)], 1, false),
    ] {
        let structured = option(opt::STRUCTURED_REPLY, b"");
        let (outcome, said) = converse(3, &[structured, asked.concat(), go("a")]);
        let contexts = replies(&said)
            .into_iter()
            .filter(|it| it.1 == rep::META_CONTEXT);
        assert_eq!(contexts.count(), named);
        assert_eq!(outcome.unwrap().unwrap().allocation, selected);
    }
}

proptest! {
    #[test]
    fn any_option_gets_one_final_reply(
        kind in 3..12_u32,
        named in any::<bool>(),
        rest in vec(prop_oneof![4 => Just(0_u8), 1 => 0..4_u8, 1 => any::<u8>()], 0..14),
    ) {
        let data = [if named { text("a") } else { vec![] }, rest].concat();
        let structured = option(opt::STRUCTURED_REPLY, b"");
        let (_, said) = converse(3, &[structured, option(kind, &data)]);
        let replies = &replies(&said)[1..];
        let is_final = |reply| !matches!(reply, rep::SERVER | rep::INFO | rep::META_CONTEXT);
        prop_assert!(replies.iter().all(|it| it.0 == kind));
        prop_assert_eq!(replies.iter().position(|it| is_final(it.1)), Some(replies.len() - 1));
    }
}
