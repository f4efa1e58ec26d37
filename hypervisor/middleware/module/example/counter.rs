//! The smallest module: for each byte that it is sent, it answers with a number that it has never
//! given before.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use lostwax_module::{Connection, File, Folder, Module};
use parking_lot::Mutex;

const BYTES: u64 = size_of::<u64>() as u64;

struct Counter(Mutex<File>);

impl Module for Counter {
    const PROGRAM: &'static str = "lostwax-counter";
    const ABOUT: &'static str = "An example of a module: it counts";
    type Error = io::Error;

    fn open(folder: &Folder) -> io::Result<Self> {
        let file = folder.open_or_create("count")?;
        file.resize(BYTES, 0)?;
        Ok(Self(Mutex::new(file)))
    }

    fn serve(&self, mut guest: Connection) -> io::Result<()> {
        while guest.has_request() && guest.read_exact(&mut [0]).is_ok() {
            let line = format!("{}\n", self.next()?);
            if guest.write_all(line.as_bytes()).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        BYTES
    }
}

impl Counter {
    fn next(&self) -> io::Result<u64> {
        let (file, mut last) = (self.0.lock(), [0; _]);
        file.read_at(0, &mut last)?;
        let next = u64::from_le_bytes(last) + 1;
        file.write_at(0, &next.to_le_bytes())?;
        file.sync().map(|()| next)
    }
}

fn main() -> ExitCode {
    lostwax_module::main::<Counter>()
}
