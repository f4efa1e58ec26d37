//! Who is sent what by multicast. Each test that sends any has a network of its own.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::process::Command;
use std::{env, thread};

use lostwax_wire::multicast::{Ask, Batch, Shape, Sharing, is_group_datagram};
use lostwax_wire::{CHUNK_BYTES, ChunkIndex, Object, Reply, Request};
use serde_json::json;

use crate::disks::{MIB, bootable, run};
use crate::harness::{DEADLINE, Deployed, Service, command, wait_for};
use crate::node::Node;

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 76, 87, 1), 7472);

/// The boot loader's noise is in this chunk, and the next.
const NOISE: ChunkIndex = ChunkIndex(MIB / CHUNK_BYTES as u64 + 1);

/// Runs the calling test again in a new network namespace, and says whether this is that run.
fn is_isolated() -> bool {
    const MARK: &str = "LOSTWAX_TEST_ISOLATED";
    if env::var_os(MARK).is_some() {
        run("ip", &["link", "set", "up", "dev"], "lo".as_ref());
        return true;
    }
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
    false
}

fn sharing_service() -> Service {
    let folder = Service::start().stop("TERM");
    let service = Service::start_with(folder, &["--multicast", &GROUP.to_string()]);
    for name in ["disk", "twin"] {
        let path = format!("/v1/images/{name}");
        service.send("PUT", &path, &bootable()).json(201);
    }
    service
}

struct Member {
    deployed: Deployed,
    node: Node,
    /// Its tables and its config drive, among others.
    wants: Vec<ChunkIndex>,
}

impl Member {
    fn of(service: &Service, image: &str, name: &str) -> Self {
        let deployed = service.deploy_with(&json!({"image": image, "node": name}));
        let mut node = Node::boot(service, &deployed.credentials);
        let plan = node.bind();
        let beyond = [plan.content[1].first, plan.map.first, ChunkIndex(u64::MAX)];
        let wants = [&plan.tables[..], &beyond, &[NOISE]].concat();
        Self {
            deployed,
            node,
            wants,
        }
    }

    fn ask(&mut self, taken: u8) -> Reply {
        self.node.call(Request::Share(Ask {
            shape: Shape {
                fragment_bytes: 1420,
                chunks: 8,
            },
            group: Some(GROUP),
            wants: self.wants.clone(),
            taken,
        }))
    }

    fn next_batch(&mut self) -> Batch {
        wait_for("a batch", || match self.ask(0) {
            Reply::Sharing(Sharing::Batch(batch)) => Some(batch),
            _ => None,
        })
    }
}

fn share([a, b]: &mut [Member; 2]) -> Batch {
    thread::scope(|scope| {
        let other = scope.spawn(|| b.next_batch());
        let batch = a.next_batch();
        assert_eq!(other.join().unwrap(), batch);
        batch
    })
}

#[test]
fn a_group_is_sent_only_the_images_own_chunks_sealed_under_a_key_for_each_batch() {
    if !is_isolated() {
        return;
    }
    let service = sharing_service();
    let wiretap = UdpSocket::bind(GROUP).unwrap();
    wiretap.set_read_timeout(Some(DEADLINE)).unwrap();
    (wiretap.join_multicast_v4(GROUP.ip(), &Ipv4Addr::LOCALHOST)).unwrap();
    let mut members = ["a", "b"].map(|name| Member::of(&service, "disk", name));

    let batch = share(&mut members);
    let plain = members[0].node.fetch(Object::Chunk(NOISE)).unwrap();
    let listed: Vec<_> = batch.chunks.iter().map(|it| (it.chunk, it.hash)).collect();
    assert_eq!(listed, [(NOISE, blake3::hash(&plain).into())]);
    let mut buffer = [0; 2000];
    let length = wiretap.recv(&mut buffer).unwrap();
    assert!(length > 1420 && is_group_datagram(&buffer[..length]));
    assert!(!buffer.windows(16).any(|bytes| bytes == &plain[..16]));
    assert_ne!(share(&mut members).key, batch.key);

    members[0].ask(3);
    let shown = service.get(&members[0].deployed.path);
    assert_eq!(shown["multicast_bytes"], 3 * CHUNK_BYTES);
    wait_for("both batches to be counted", || {
        let metrics = String::from_utf8(service.send("GET", "/metrics", b"").bytes).unwrap();
        metrics.find("\nlostwax_multicast_batches_total 2\n")
    });
}

#[test]
fn neither_a_revoked_deployment_nor_one_of_another_image_is_given_a_key() {
    if !is_isolated() {
        return;
    }
    let service = sharing_service();
    let mut members = ["a", "b"].map(|name| Member::of(&service, "disk", name));
    let mut stranger = Member::of(&service, "twin", "c");
    share(&mut members);
    assert_eq!(stranger.ask(0), Reply::Sharing(Sharing::Alone));

    let [revoked, left] = &mut members;
    service.act(&revoked.deployed, "revoke").json(200);
    assert!(matches!(revoked.ask(0), Reply::Refused(_)));
    assert_eq!(left.ask(0), Reply::Sharing(Sharing::Alone));
}

#[test]
fn multicast_is_off_unless_it_is_given_a_group() {
    let service = Service::with_image();
    let answer = Member::of(&service, "disk", "a").ask(0);
    assert_eq!(answer, Reply::Sharing(Sharing::Off));

    for (options, words) in [
        (["--multicast", "192.0.2.1:7472"], "is no multicast address"),
        (["--multicast-ttl", "4"], "--multicast <"),
    ] {
        let mut serve = command(service.folder.path());
        serve.args(["serve", "--token-file", "token"]).args(options);
        let output = serve.output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words));
    }
}
