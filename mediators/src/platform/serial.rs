//! The 16550 serial ports at the four usual addresses. Bytes in a FIFO stay behind.

use alloc::string::String;

use lostwax_hal::{Board, DmaLog};
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::state::{Device, Refusal, Shadows};

const BASES: [u16; 4] = [0x3F8, 0x2F8, 0x3E8, 0x2E8];

/// In the place of the first two registers, while the line control has [`DIVISOR_ACCESS`].
const DIVISOR: [u16; 2] = [0, 1];
const INTERRUPT_ENABLE: u16 = 1;
const INTERRUPT_ID: u16 = 2;
const FIFO_CONTROL: u16 = 2;
const LINE_CONTROL: u16 = 3;
const MODEM_CONTROL: u16 = 4;
const SCRATCH: u16 = 7;

const DIVISOR_ACCESS: u8 = 1 << 7;
/// In the interrupt's id.
const HAS_FIFOS: u8 = 1 << 7;
/// The receiver's threshold cannot be read. Any will do, since fewer bytes interrupt after a moment.
const FIFOS_WITH_THRESHOLD_8: u8 = 0x81;

#[derive(Serialize, Deserialize)]
pub struct Port {
    divisor: [u8; 2],
    interrupts: u8,
    has_fifos: bool,
    line: u8,
    modem: u8,
    scratch: u8,
}

pub struct Serial<B>(pub(super) Ports<B>);

impl<B: Board> Serial<B> {
    fn save_port(&self, base: u16) -> Option<Port> {
        let read = |register| self.0.read(base + register);
        let write = |register, value| self.0.write(base + register, value);
        let (line, modem) = (read(LINE_CONTROL), read(MODEM_CONTROL));
        // The top bits of the modem control are zeros in a port that is there.
        if modem == u8::MAX {
            return None;
        }
        write(LINE_CONTROL, line | DIVISOR_ACCESS);
        let divisor = DIVISOR.map(read);
        write(LINE_CONTROL, line & !DIVISOR_ACCESS);
        let interrupts = read(INTERRUPT_ENABLE);
        // Reading the id would acknowledge the transmitter's interrupt, if that were enabled.
        write(INTERRUPT_ENABLE, 0);
        let has_fifos = read(INTERRUPT_ID) & HAS_FIFOS != 0;
        write(INTERRUPT_ENABLE, interrupts);
        write(LINE_CONTROL, line);
        Some(Port {
            divisor,
            interrupts,
            has_fifos,
            line,
            modem,
            scratch: read(SCRATCH),
        })
    }

    fn restore_port(&self, base: u16, port: &Port) {
        let write = |register, value| self.0.write(base + register, value);
        write(LINE_CONTROL, port.line | DIVISOR_ACCESS);
        write(DIVISOR[0], port.divisor[0]);
        write(DIVISOR[1], port.divisor[1]);
        write(LINE_CONTROL, port.line & !DIVISOR_ACCESS);
        write(INTERRUPT_ENABLE, 0);
        let fifos = port.has_fifos.then_some(FIFOS_WITH_THRESHOLD_8);
        write(FIFO_CONTROL, fifos.unwrap_or(0));
        write(MODEM_CONTROL, port.modem);
        write(SCRATCH, port.scratch);
        // An empty transmitter interrupts as soon as it may, so a driver that was sending goes on.
        write(INTERRUPT_ENABLE, port.interrupts);
        write(LINE_CONTROL, port.line);
    }
}

impl<B: Board> Device for Serial<B> {
    type State = [Option<Port>; BASES.len()];
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        "the serial ports".into()
    }

    fn save(&mut self, _: &Shadows, _: &mut dyn DmaLog) -> Result<Self::State, Refusal> {
        Ok(BASES.map(|base| self.save_port(base)))
    }

    fn restore(&mut self, state: &Self::State, _: &mut Shadows) -> Result<(), Refusal> {
        for (base, port) in BASES.into_iter().zip(state) {
            if let Some(port) = port {
                self.restore_port(base, port);
            }
        }
        Ok(())
    }
}
