//! Requests to the tables module, with a real store behind it.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use arbitrary::{Result, Unstructured};
use lostwax_module::{Connection, Folder, Module};
use lostwax_tables::Tables;
use lostwax_tables::protocol::{Op, Request};

use crate::damage::damage;

const HELLO: &[u8] = b"\x01LWXT\x01\0claim-no\x01";
/// A few values fill it, and a few commits fill its journal.
const QUOTA: u64 = 160 << 10;
const SPACE: &[u8] = &[1, 0, 0, 0, 0, 0, 0, 0];

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let mut sent = bytes(HELLO);
    for serial in 1..=u64::from(input.int_in_range(0..=12u8)?) {
        let mut request = sample(input, serial)?;
        // A bad request ends the connection, so most are sound.
        if input.ratio(1, 4)? {
            request = damage(input, request)?;
        }
        sent.extend(bytes(&request));
    }
    let rest = input.bytes(input.len())?;
    for op in [Op::Hello, Op::Get, Op::Scan, Op::Count, Op::Usage] {
        _ = Request::parse(op, rest);
    }
    sent.extend(rest);
    serve(&sent);
    Ok(())
}

fn bytes(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn sample(input: &mut Unstructured<'_>, serial: u64) -> Result<Vec<u8>> {
    let key = bytes(&[input.int_in_range(0..=3)?]);
    let value = bytes(&vec![
        1;
        usize::from(input.arbitrary::<u16>()?)
            >> input.int_in_range(0..=15)?
    ]);
    let (one, most) = (&1u32.to_le_bytes()[..], &input.arbitrary::<[u8; 4]>()?[..]);
    let commit = [&[5, 0, 0], &serial.to_le_bytes()[..], one].concat();
    let fields: &[&[u8]] = match input.int_in_range(0..=7)? {
        0 => &[&commit, &[1], SPACE, &key, &value],
        1 => &[&commit, &[2], SPACE, &key, &value],
        2 => &[&commit, &[3], SPACE, &key],
        3 => &[&commit, &[4], SPACE],
        4 => &[&[2, 0], one, SPACE, &key],
        5 => &[&[3], SPACE, &[7], &key, &value, SPACE, most, most],
        6 => &[&[4], SPACE, &[0], &key, most],
        _ => &[&[6], one, SPACE],
    };
    Ok(fields.concat())
}

fn serve(sent: &[u8]) {
    let root = tempfile::tempdir().expect("a folder");
    let folder = Folder::at(root.path()).expect("a folder");
    folder.lock().expect("a lock");
    folder.set_quota(QUOTA);
    let tables = Tables::open(&folder).expect("a new store");
    let (guest, ours) = UnixStream::pair().expect("a socket");
    let mut replies = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _unless_closed = (&guest).write_all(sent);
            guest.shutdown(Shutdown::Write)
        });
        scope.spawn(|| (&guest).read_to_end(&mut replies));
        let served = tables.serve(Connection::new(ours).expect("a connection"));
        served.expect("nothing that a guest sends ends the module");
    });
    assert!(tables.used_bytes() <= folder.quota());

    let mut rest = &replies[..];
    while let Some((length, more)) = rest.split_first_chunk() {
        let (reply, more) = more.split_at(u32::from_le_bytes(*length) as usize);
        assert!(reply[0] <= 6 && (reply[0] != 5 || more.is_empty()));
        rest = more;
    }
    assert!(rest.is_empty() && replies[4] == 0);
}
