//! From the frames in a card's ring to the bytes in the disk's buffer.

use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_udp::Udp;
use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, Client, Credentials, DeploymentId, Event, Key, Link,
    MIN_DATAGRAM_BYTES, Message, Object, Packet, Request, Response, Session, SessionId,
};

use crate::ring::Ring;
use crate::{Chunk, Stopwatch};

/// As many as the background copy asks for at a time.
const BATCH: usize = 8;

/// The clock stands still, so nothing is asked for twice.
const NOW: Duration = Duration::ZERO;

/// A node, and the service's end of its session.
pub struct Pair {
    pub service: Session,
    client: Client,
    ring: Ring,
    udp: Udp,
    inbox: Vec<u8>,
}

impl Pair {
    pub fn new(mtu: usize) -> Self {
        let (ring, udp) = Ring::with_node(mtu);
        let key = Key::new([1; 32]);
        let credentials = Credentials {
            deployment: DeploymentId([2; 16]),
            key: key.clone(),
        };
        let link = Link {
            datagram_bytes: udp.payload_bytes(),
            max_fetches: BATCH,
        };
        let mut client = Client::new(credentials, link, Key::new([3; 32]));
        let tag = client.fetch(Object::Profile, false);
        let mut buffer = [0; MIN_DATAGRAM_BYTES];
        let mut first = Vec::from(client.transmit(NOW, &mut buffer).expect("a hello"));
        let Ok(Packet::Hello(hello)) = Packet::parse(&mut first) else {
            panic!("the node began with no hello");
        };
        let (welcome, service) = hello.accept(&key, SessionId(1), [4; 32]).expect("its key");
        client.receive(NOW, &mut Vec::from(welcome.datagram()));
        client.forget(tag);
        let inbox = vec![0; link.datagram_bytes];
        Self {
            service,
            client,
            ring,
            udp,
            inbox,
        }
    }

    /// `hashed` adds the check of a chunk that has come from a multicast group.
    pub fn fetch(&mut self, chunks: &[Chunk], hashed: bool, watch: &mut Stopwatch) {
        let mut disk = vec![[0; CHUNK_BYTES]; BATCH];
        for batch in chunks.chunks(BATCH) {
            let requests = watch.time(|| self.ask(batch.len()));
            for (request, chunk) in requests.into_iter().zip(batch) {
                self.answer(request, chunk);
            }
            watch.time(|| self.take(hashed, &mut disk));
            assert!(disk[..batch.len()] == *batch, "a chunk has come out wrong");
        }
    }

    fn ask(&mut self, count: usize) -> Vec<Vec<u8>> {
        let mut buffer = [0; MIN_DATAGRAM_BYTES];
        let ask = |index| {
            self.client.fetch(Object::Chunk(ChunkIndex(index)), false);
            Vec::from(self.client.transmit(NOW, &mut buffer).expect("a request"))
        };
        (0..count as u64).map(ask).collect()
    }

    fn answer(&mut self, mut request: Vec<u8>, chunk: &Chunk) {
        let Ok(Packet::Sealed(sealed)) = Packet::parse(&mut request) else {
            panic!("the request is not sealed");
        };
        let Ok(Message {
            tag,
            body: Request::Fetch(fetch),
        }) = self.service.open(sealed)
        else {
            panic!("the request is no fetch");
        };
        let blob = Blob::encode(chunk);
        let fragments = fetch.fragments(blob.encoding, &blob.bytes);
        for body in fragments.expect("their size").map(Response::Fragment) {
            let datagram = self.service.seal(&Message { tag, body }, &mut self.inbox);
            self.ring.put(datagram.expect("it fits"));
        }
    }

    fn take(&mut self, hashed: bool, disk: &mut [Chunk]) {
        while let Some(length) = self.udp.receive(NOW, &mut self.inbox) {
            let event = self.client.receive(NOW, &mut self.inbox[..length]);
            if let Some(Event::Fetched(Object::Chunk(ChunkIndex(index)), blob)) = event {
                if hashed {
                    black_box(lostwax_vector::hash(&blob.bytes));
                }
                blob.decode(&mut disk[index as usize]).expect("it is sound");
            }
        }
    }
}
