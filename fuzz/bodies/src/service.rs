//! A hostile node's datagrams into the service's end of the wire, and its requests into a store.

use std::fs::{self, File};
use std::process::Command;

use arbitrary::{Result, Unstructured};
use lostwax_store::{Binding, Deployment, NewDeployment, Source, Store, View};
use lostwax_wire::{
    Candidate, ChunkIndex, DiskIdentity, Fetch, Hello, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES,
    MacAddress, Message, Object, Packet, Reply, Request, Response, Session, SessionId, Status, Tag,
    Transport,
};
use tempfile::TempDir;

use crate::damage::damage;
use crate::peer::{credentials, plain, seal};

const HINTS: [&str; 4] = [
    r#"{"serial": "<or> S1 <or> S2"}"#,
    r#"{"model": "<in> Disk"}"#,
    r#"{"wwn": "0x5000c500a1b2c3d4"}"#,
    r#"{"size": ">= 4", "by_path": "/dev/disk/by-path/pci-0000:00:1f.2-ata-1"}"#,
];

thread_local! {
    static STORE: (TempDir, Store) = store_with_an_image();
}

fn store_with_an_image() -> (TempDir, Store) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let image = folder.path().join("image");
    fs::write(&image, vec![0; 3 << 20]).expect("room for an image");
    let script = "/sbin/sgdisk -n 1:1M:+1M -t 1:ef00 image && mformat -i image@@1M -T 2048 :: && \
                  mmd -i image@@1M ::EFI ::EFI/BOOT && \
                  echo loader | mcopy -i image@@1M - ::EFI/BOOT/BOOTX64.EFI";
    let mut shell = Command::new("sh");
    let made = shell.args(["-c", script]).current_dir(&folder).output();
    assert!(made.expect("a shell").status.success(), "run `make setup`");
    let store = Store::create(&folder.path().join("store")).expect("a store");
    let source = Source::stream(File::open(image).expect("the image"), "image".into(), None);
    let name = "image".parse().expect("a name");
    store
        .import(&name, source, None, &mut |_| {})
        .expect("a bootable image");
    (folder, store)
}

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let key = credentials().key;
    let hello = Hello::new(&credentials(), [0x11; 32]);
    let mut forged = damage(input, hello.datagram().to_vec())?;
    if let Ok(Packet::Hello(other)) = Packet::parse(&mut forged) {
        let accepted = other.accept(&key, SessionId(1), [0x22; 32]).is_ok();
        assert_eq!(accepted, other.datagram() == hello.datagram());
    }
    let (welcome, session) = hello
        .accept(&key, SessionId(1), [0x22; 32])
        .expect("the key");
    let mut node = welcome.accept(&key, &hello).expect("the key");

    let new = NewDeployment {
        image: "image".parse().expect("a name"),
        node: "node".into(),
        config_drive: None,
        hints: serde_json::from_str(input.choose(&HINTS)?).expect("sound hints"),
        policy: Default::default(),
    };
    let store = STORE.with(|(_, store)| store.clone());
    let mut server = Server {
        deployment: store.create_deployment(new).expect("a deployment"),
        store,
        session,
        view: None,
    };
    while !input.is_empty() {
        let body = plain(&request(input)?);
        let datagram = seal(&mut node, Tag(input.arbitrary()?), &damage(input, body)?);
        let forged = damage(input, datagram.clone())?;
        assert!(forged == datagram || !server.receive(forged));
        server.receive(datagram.clone());
        assert!(!server.receive(datagram), "a replay was served");
    }
    Ok(())
}

fn request(input: &mut Unstructured<'_>) -> Result<Request> {
    let disk = DiskIdentity {
        serial: "S1".into(),
        model: "Model of a Disk \u{2122}".into(),
        wwn: Some(0x5000_C500_A1B2_C3D4),
        bytes: (input.arbitrary::<u64>()? >> input.int_in_range(9..=60)?) << 9,
        sector_bytes: 512,
        path: "pci-0000:00:1f.2-ata-1".into(),
        ..DiskIdentity::default()
    };
    let number = input.arbitrary::<u64>()? >> input.int_in_range(0..=63)?;
    let objects = [
        Object::Chunk(ChunkIndex(number)),
        Object::Holes {
            page: number as u32,
        },
        Object::Profile,
    ];
    Ok(match input.int_in_range(0..=5)? {
        0 => Request::Bind {
            machine: MacAddress([2; 6]),
            disk,
        },
        1 => Request::Offer(Candidate {
            disk,
            rotational: false,
            transport: Transport::Sata,
        }),
        2 => Request::Report(Status::default()),
        3 => Request::Trace {
            start: 0,
            chunks: vec![0, number as u32],
            last: true,
        },
        _ => Request::Fetch(Fetch {
            object: *input.choose(&objects)?,
            wanted: input.arbitrary()?,
            fragment_bytes: input.int_in_range(1000..=9000)?,
            urgent: false,
        }),
    })
}

/// What `lostwax-images` does with a request, less its sockets, queues and threads.
struct Server {
    store: Store,
    deployment: Deployment,
    session: Session,
    view: Option<View>,
}

impl Server {
    /// Says whether the datagram held a request.
    fn receive(&mut self, mut datagram: Vec<u8>) -> bool {
        let Ok(Packet::Sealed(sealed)) = Packet::parse(&mut datagram) else {
            return false;
        };
        let message = self.session.open(sealed);
        message
            .map(|Message { tag, body }| self.serve(tag, body))
            .is_ok()
    }

    /// Every answer must fit its datagram.
    fn serve(&mut self, tag: Tag, request: Request) {
        let mut send = |body, bytes| {
            let buffer = &mut [0; MAX_DATAGRAM_BYTES][..bytes];
            self.session
                .seal(&Message { tag, body }, buffer)
                .map(drop)
                .expect("room");
        };
        let blob;
        match request {
            Request::Offer(candidate) => _ = self.deployment.hints.matches(&candidate),
            Request::Trace { chunks, .. } => {
                self.store
                    .keep_profile(&self.deployment, &chunks)
                    .expect("a working store");
            }
            Request::Bind { machine, disk } => {
                let disk_bytes = disk.bytes;
                if let Ok(view) = self
                    .store
                    .bind(&self.deployment, &Binding { machine, disk })
                {
                    assert!(
                        view.extents()
                            .iter()
                            .all(|extent| extent.end() <= disk_bytes)
                    );
                    send(
                        Response::Reply(Reply::Plan(view.plan().clone())),
                        MIN_DATAGRAM_BYTES,
                    );
                    self.view = Some(view);
                }
            }
            Request::Fetch(fetch) => {
                let Some(view) = &self.view else { return };
                blob = view.object(fetch.object).expect("a working store");
                let Some(blob) = &blob else { return };
                if let Object::Chunk(chunk) = fetch.object {
                    assert!(view.plan().slot_of(chunk).is_some(), "outside the view");
                }
                for fragment in fetch
                    .fragments(blob.encoding, &blob.bytes)
                    .into_iter()
                    .flatten()
                {
                    send(Response::Fragment(fragment), MAX_DATAGRAM_BYTES);
                }
            }
            _ => {}
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The store's folder goes at the end in any case.
        _ = self.store.delete_deployment(self.deployment.id);
        _ = self.store.delete_profile(&self.deployment.image);
    }
}
