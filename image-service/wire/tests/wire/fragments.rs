use std::time::Duration;

use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, Client, Encoding, Error, Event, Fetch, Link, MAX_DATAGRAM_BYTES,
    MIN_DATAGRAM_BYTES, Object, Response, Tag,
};

use crate::sim::{Server, credentials, key, object, seal, sessions};

const OBJECT: Object = Object::Chunk(ChunkIndex(0));
const LATER: Duration = Duration::from_secs(1);

/// A client that has a session and is about to ask for [`OBJECT`].
fn fetching(server: &mut Server, datagram_bytes: usize) -> Client {
    let link = Link {
        datagram_bytes,
        max_fetches: 1,
    };
    let mut client = Client::new(credentials(), link, key());
    client.fetch(OBJECT, true);
    let welcome = ask(&mut client, server, Duration::ZERO);
    assert_eq!(deliver(&mut client, welcome), []);
    client
}

fn ask(client: &mut Client, server: &mut Server, now: Duration) -> Vec<Vec<u8>> {
    let buffer = &mut [0; MIN_DATAGRAM_BYTES];
    server.answer(&mut client.transmit(now, buffer).unwrap().to_vec())
}

fn deliver(client: &mut Client, datagrams: impl IntoIterator<Item = Vec<u8>>) -> Vec<Event> {
    let receive = |mut datagram: Vec<u8>| client.receive(Duration::ZERO, &mut datagram);
    datagrams.into_iter().filter_map(receive).collect()
}

fn fetched(server: &Server) -> [Event; 1] {
    [Event::Fetched(OBJECT, server.blobs[0].clone())]
}

#[test]
fn an_object_is_compressed_only_if_that_helps_and_decodes_to_itself() {
    for (noise, encoding) in [(0, Encoding::Lz4), (CHUNK_BYTES, Encoding::Raw)] {
        let original = object(1, noise);
        let blob = Blob::encode(&original);
        assert_eq!(blob.encoding, encoding);
        let mut decoded = object(2, CHUNK_BYTES);
        blob.decode(&mut decoded).unwrap();
        assert!(decoded == original);
    }
}

#[test]
fn a_blob_that_is_not_exactly_one_object_does_not_decode() {
    for length in [0, CHUNK_BYTES - 1, CHUNK_BYTES + 1] {
        let raw = vec![0; length];
        let mut lz4 = vec![0; 2 * CHUNK_BYTES];
        let length = lz4_flex::block::compress_into(&raw, &mut lz4).unwrap();
        lz4.truncate(length);
        for (encoding, bytes) in [(Encoding::Raw, raw), (Encoding::Lz4, lz4)] {
            let result = Blob { encoding, bytes }.decode(&mut object(0, 0));
            assert_eq!(result, Err(Error::Malformed));
        }
    }
}

#[test]
fn a_whole_chunk_crosses_any_link_even_backwards() {
    for link in [MIN_DATAGRAM_BYTES, 1472, MAX_DATAGRAM_BYTES, 65_000] {
        let mut server = Server::new(1, CHUNK_BYTES);
        let mut client = fetching(&mut server, link);
        let fragments = ask(&mut client, &mut server, Duration::ZERO);
        let longest = fragments.iter().map(Vec::len).max().unwrap();
        let limit = link.min(MAX_DATAGRAM_BYTES);
        assert!(
            (limit - 20..=limit).contains(&longest),
            "{longest} of {link}"
        );
        assert!(deliver(&mut client, fragments.into_iter().rev()) == fetched(&server));
    }
}

#[test]
fn a_fragment_fits_its_link_under_the_longest_tag() {
    let mut server = Server::new(1, CHUNK_BYTES);
    let mut client = fetching(&mut server, MAX_DATAGRAM_BYTES);
    ask(&mut client, &mut server, Duration::ZERO);
    let fragments = server.fetches()[0].fragments(Encoding::Raw, &server.blobs[0].bytes);
    let first = Response::Fragment(fragments.unwrap().next().unwrap());
    assert!(seal(&mut sessions().1, Tag(u64::MAX), first).len() <= MAX_DATAGRAM_BYTES);
}

#[test]
fn only_the_lost_fragments_are_sent_again() {
    let mut server = Server::new(1, 6000);
    let mut client = fetching(&mut server, MIN_DATAGRAM_BYTES);
    let mut fragments = ask(&mut client, &mut server, Duration::ZERO);
    fragments.remove(5);
    fragments.remove(2);
    assert_eq!(deliver(&mut client, fragments), []);

    let rest = ask(&mut client, &mut server, LATER);
    assert_eq!(server.fetches()[1].wanted, 1 << 5 | 1 << 2);
    assert_eq!(rest.len(), 2);
    assert_eq!(deliver(&mut client, rest), fetched(&server));
}

#[test]
fn fragments_of_two_encodings_are_never_mixed() {
    let mut server = Server::new(2, 3000);
    let mut client = fetching(&mut server, MIN_DATAGRAM_BYTES);
    let mut fragments = ask(&mut client, &mut server, Duration::ZERO);
    fragments.truncate(1);
    assert_eq!(deliver(&mut client, fragments), []);

    server.blobs.remove(0);
    server.blobs[0].encoding = Encoding::Raw;
    let all_but_the_first = ask(&mut client, &mut server, LATER);
    assert_eq!(deliver(&mut client, all_but_the_first), []);
    let first = ask(&mut client, &mut server, LATER);
    assert_eq!(deliver(&mut client, first), fetched(&server));
}

#[test]
fn a_node_cannot_ask_for_tiny_or_huge_fragments() {
    let cut = |fragment_bytes, encoded_bytes| {
        let fetch = Fetch {
            object: OBJECT,
            wanted: u64::MAX,
            fragment_bytes,
            urgent: false,
        };
        let encoded = vec![0; encoded_bytes];
        let fragments = fetch.fragments(Encoding::Raw, &encoded);
        fragments.map(Iterator::count)
    };
    assert_eq!(cut(1024, CHUNK_BYTES), Ok(64));
    assert_eq!(cut(1024, CHUNK_BYTES + 1), Err(Error::TooLong));
    for size in [0, 1023, MAX_DATAGRAM_BYTES as u16, u16::MAX] {
        assert_eq!(cut(size, CHUNK_BYTES), Err(Error::Malformed));
    }
}
