//! Whatever arrives, from a stranger or from a peer that holds the key, is dropped or understood.

use std::time::Duration;

use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, Client, Encoding, Event, Link, MIN_DATAGRAM_BYTES, Object,
    Packet, Request, Response, Session, SessionId, Tag, VERSION,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::sim::{credentials, key, object, open, seal, sessions};

/// What a fragment carries on the smallest link.
const FRAGMENT_BYTES: usize = 1148;

/// A client that waits for an object under tag 1, and the service's end of its session.
fn waiting_client() -> (Client, Session) {
    let link = Link {
        datagram_bytes: MIN_DATAGRAM_BYTES,
        max_fetches: 1,
    };
    let mut client = Client::new(credentials(), link, key());
    client.fetch(Object::Chunk(ChunkIndex(0)), true);
    let buffer = &mut [0; MIN_DATAGRAM_BYTES];
    let mut hello = client.transmit(Duration::ZERO, buffer).unwrap().to_vec();
    let Ok(Packet::Hello(hello)) = Packet::parse(&mut hello) else {
        panic!("a client starts with a hello");
    };
    let (welcome, session) = hello.accept(&key(), SessionId(1), [0; 32]).unwrap();
    client.receive(Duration::ZERO, &mut welcome.datagram().to_vec());
    (client, session)
}

/// Noise, most often behind a good header and of a length that some kind of packet has.
fn datagram() -> impl Strategy<Value = Vec<u8>> {
    let length = prop_oneof![select(&[12, 76, 92]), 0..100_usize];
    let rest = length.prop_flat_map(|length| vec(any::<u8>(), length));
    let headed =
        (0..6_u8, rest).prop_map(|(kind, rest)| [&[b'L', b'W', VERSION, kind][..], &rest].concat());
    prop_oneof![1 => vec(any::<u8>(), 0..40), 4 => headed]
}

/// A total, an index and a length, each near some limit.
fn fragment() -> impl Strategy<Value = (usize, u8, usize)> {
    let totals = &[
        0,
        1,
        FRAGMENT_BYTES + 1,
        CHUNK_BYTES,
        CHUNK_BYTES + 1,
        1 << 31,
    ];
    let lengths = &[0, 1, CHUNK_BYTES % FRAGMENT_BYTES, FRAGMENT_BYTES];
    (
        select(totals),
        select(&[0, 1, 57, 58, 64, 255]),
        select(lengths),
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_strangers_datagram_is_never_believed(mut datagram in datagram()) {
        let (mut client, mut service) = waiting_client();
        prop_assert_eq!(client.receive(Duration::ZERO, &mut datagram.clone()), None);
        prop_assert!(open::<Request>(&mut service, &mut datagram.clone()).is_err());
        if let Ok(Packet::Hello(hello)) = Packet::parse(&mut datagram) {
            prop_assert!(hello.accept(&key(), SessionId(2), [0; 32]).is_err());
        }
    }

    #[test]
    fn sealed_noise_is_malformed_or_a_message(variant in 0..9_u8, noise: [u8; 32]) {
        let (mut node, mut service) = sessions();
        let mut request = seal(&mut node, Tag(1), (variant, noise));
        let mut response = seal(&mut service, Tag(1), (variant % 2, variant / 2, noise));
        let errors = [
            open::<Request>(&mut service, &mut request).err(),
            open::<Response>(&mut node, &mut response).err(),
        ];
        prop_assert!(errors.iter().flatten().all(|e| *e == lostwax_wire::Error::Malformed));
    }

    #[test]
    fn crooked_fragments_never_make_an_object_with_a_gap(fragments in vec(fragment(), 1..6)) {
        let (mut client, mut service) = waiting_client();
        for (total, index, length) in fragments {
            let response = (0_u8, Encoding::Raw, total, index, vec![1_u8; length]);
            let datagram = &mut seal(&mut service, Tag(1), response);
            if let Some(Event::Fetched(_, blob)) = client.receive(Duration::ZERO, datagram) {
                prop_assert_eq!(blob.bytes, vec![1; total]);
            }
        }
    }

    #[test]
    fn noise_does_not_decompress(bytes in vec(any::<u8>(), 0..200)) {
        let blob = Blob { encoding: Encoding::Lz4, bytes };
        prop_assert!(blob.decode(&mut object(0, 0)).is_err());
    }
}
