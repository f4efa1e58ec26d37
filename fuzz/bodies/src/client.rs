//! Datagrams into the node's end of the wire: forged, replayed, and sealed with the right key.

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use lostwax_wire::{
    CHUNK_BYTES, ChunkIndex, Client, Event, Key, Link, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES,
    Object, Rejection, Reply, Request, Response, State,
};

use crate::damage::damage;
use crate::peer::{Peer, credentials, plain};

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let link = Link {
        datagram_bytes: *input.choose(&[MIN_DATAGRAM_BYTES, 1472, MAX_DATAGRAM_BYTES])?,
        max_fetches: 4,
    };
    let mut client = Client::new(credentials(), link, Key::new([0x5E; 32]));
    let mut peer = Peer::new(State::New);
    let (mut now, mut calls, mut fetches) = (Duration::ZERO, Vec::new(), Vec::new());
    let mut sent = vec![Rejection::UnknownSession.datagram().to_vec()];

    while !input.is_empty() {
        match input.int_in_range(0..=7)? {
            0 => now += Duration::from_millis(input.int_in_range(0..=3000)?),
            1 if calls.len() < 4 => calls.push(client.call(Request::Describe)),
            2 if client.can_fetch() => {
                let object = Object::Chunk(ChunkIndex(input.int_in_range(0..=9)?));
                client.fetch(object, true);
                fetches.push(object);
            }
            3 => {
                while let Some(datagram) = client.transmit(now, &mut [0; MIN_DATAGRAM_BYTES]) {
                    sent.extend(
                        peer.answer(datagram, |body| tamper(input, body).unwrap_or_default()),
                    );
                }
            }
            4 => {
                let original = input.choose(&sent)?;
                let mut forged = damage(input, original.clone())?;
                if !sent.contains(&forged) {
                    assert_eq!(client.receive(now, &mut forged), None);
                }
            }
            _ => {
                // Mostly one of the latest.
                let age = usize::from(input.arbitrary::<u8>()?).pow(3) >> 20;
                let mut datagram = sent[(sent.len() - 1).saturating_sub(age)].clone();
                match client.receive(now, &mut datagram) {
                    Some(Event::Reply(tag, _)) => settle(&mut calls, &tag),
                    Some(Event::Fetched(object, blob)) => {
                        assert!(blob.bytes.len() <= CHUNK_BYTES);
                        _ = blob.decode(&mut [0; CHUNK_BYTES]);
                        settle(&mut fetches, &object);
                    }
                    Some(Event::FetchRefused(object, _)) => assert!(fetches.contains(&object)),
                    None => {}
                }
            }
        }
    }
    Ok(())
}

fn tamper(input: &mut Unstructured<'_>, body: Vec<u8>) -> Result<Vec<u8>> {
    let refusal = plain(&Response::Reply(Reply::Refused("no".into())));
    let body = if input.ratio(7, 8)? { body } else { refusal };
    damage(input, body)
}

fn settle<T: PartialEq>(pending: &mut Vec<T>, answered: &T) {
    let at = pending.iter().position(|it| it == answered);
    pending.remove(at.expect("a request that has had no answer"));
}
