use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use lostwax_board_sim::{Description, Machine, Wires};

use super::FLASH_BYTES;

/// What a test can see of a simulated board.
#[derive(Default)]
pub struct Board {
    pub(super) wires: Option<Wires>,
    pub from_network: bool,
    pub has_variables: bool,
    pub firmware: (u64, Vec<u8>),
}

pub struct Socketed(pub Arc<Mutex<Board>>);

impl Machine for Socketed {
    fn describe(&self) -> Description {
        Description {
            model: "Test board".into(),
            flash_bytes: FLASH_BYTES as u32,
            firmware_version: self.0.lock().unwrap().firmware.0,
            ..Description::default()
        }
    }

    fn power_on(&mut self, _: [u8; 6], from_network: bool, has_channel: bool) -> io::Result<Wires> {
        let [disk, net, channel, serial] = [(); 4].map(|()| UnixStream::pair().unwrap());
        let mut board = self.0.lock().unwrap();
        (board.from_network, board.has_variables) = (from_network, true);
        board.wires = Some(Wires {
            functions: [disk.0, net.0],
            channel: has_channel.then_some(channel.0),
            serial: serial.0,
        });
        Ok(Wires {
            functions: [disk.1, net.1],
            channel: has_channel.then_some(channel.1),
            serial: serial.1,
        })
    }

    fn power_off(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn erase_variables(&mut self) -> io::Result<()> {
        self.0.lock().unwrap().has_variables = false;
        Ok(())
    }

    fn flash(&mut self, version: u64, code: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().firmware = (version, code.into());
        Ok(())
    }
}
