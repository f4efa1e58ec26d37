//! The card's control function, and the socket at which the base finds the card.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Mailbox, shared_memory};
use lostwax_cell::wait::{Signal, Waits, is_readable};
use lostwax_iobond::control::{self, Command, Outcome};
use lostwax_iobond::data::{self, Bond, Function};
use lostwax_virtq::Area;
use rustix::net::SocketFlags;

use crate::Machine;
use crate::function::{Engine, Lines};
use crate::relay::Relay;

struct Power {
    is_on: Arc<AtomicBool>,
    engines: Vec<JoinHandle<()>>,
}

pub struct Card<M> {
    machine: M,
    listener: OwnedFd,
    /// A base takes the end of its connection for the card's removal.
    bases: Vec<Mailbox>,
    handles: Handles,
    window: Area,
    doorbell: Arc<Signal>,
    bond: Bond,
    lines: Vec<Arc<Lines>>,
    serial_lines: Arc<Lines>,
    serial: Relay,
    display: Relay,
    power: Option<Power>,
}

/// Makes the things that a base is handed.
#[derive(Default)]
struct Maker(Handles);

impl Maker {
    fn memory(&mut self, handle: Handle, bytes: usize) -> io::Result<Area> {
        let file = shared_memory("iobond", bytes)?;
        self.0 = std::mem::take(&mut self.0).with_copy(handle, &file)?;
        Area::map(file, 0, bytes)
    }

    fn signal(&mut self, handle: Handle) -> io::Result<Signal> {
        let signal = Signal::new()?;
        self.0 = std::mem::take(&mut self.0).with_copy(handle, &signal)?;
        Ok(signal)
    }

    fn lines(&mut self, interrupt: Handle, doorbell: Handle) -> io::Result<Arc<Lines>> {
        Ok(Arc::new(Lines {
            interrupt: self.signal(interrupt)?,
            doorbell: self.signal(doorbell)?,
        }))
    }
}

impl<M: Machine> Card<M> {
    pub fn new(path: &Path, machine: M) -> io::Result<Self> {
        let mut maker = Maker::default();
        let window = maker.memory(Handle::ControlWindow, control::WINDOW_BYTES)?;
        let bond = Bond {
            window: maker.memory(Handle::DataWindow, data::WINDOW_BYTES)?,
            shadow: maker.memory(Handle::ShadowMemory, data::SHADOW_BYTES)?,
        };
        let lines = Function::ALL
            .map(|it| maker.lines(Handle::Interrupt(it as u8), Handle::Doorbell(it as u8)));
        let description = machine.describe();
        control::IDENTITY.set(&window, control::IDENTITY_VALUE);
        control::CPUS.set(&window, description.cpus);
        control::MEMORY_MIB.set(&window, description.memory_mib);
        control::FLASH_BYTES.set(&window, description.flash_bytes);
        control::FIRMWARE_VERSION.set(&window, description.firmware_version);
        control::model(&window)
            .bytes()
            .write(0, description.model.as_bytes());
        Ok(Self {
            machine,
            listener: socket::listen(path, SocketType::SEQPACKET)?,
            bases: Vec::new(),
            doorbell: Arc::new(maker.signal(Handle::ControlDoorbell)?),
            lines: lines.into_iter().collect::<io::Result<_>>()?,
            serial_lines: maker.lines(Handle::SerialInterrupt, Handle::SerialDoorbell)?,
            serial: Relay::new(bond.serial()),
            display: Relay::new(control::display(&window)),
            handles: maker.0,
            window,
            bond,
            power: None,
        })
    }

    /// Until `removal` is raised.
    pub fn run(mut self, removal: &Signal) -> io::Result<()> {
        while !is_readable(removal, Duration::ZERO)? {
            if is_readable(&self.listener, Duration::ZERO)? {
                let base = Mailbox(rustix::net::accept_with(
                    &self.listener,
                    SocketFlags::CLOEXEC,
                )?);
                self.bases
                    .retain(|it| !is_readable(it, Duration::ZERO).unwrap_or(true));
                self.bases
                    .extend(base.send(&(), &self.handles).ok().map(|()| base));
            }
            if self.serial.pump() {
                self.serial_lines.interrupt.raise();
            }
            self.display.pump();
            if self
                .power
                .as_ref()
                .is_some_and(|it| !it.is_on.load(Ordering::Acquire))
            {
                self.power_off()?;
            }
            self.obey();

            let mut waits = Waits::default();
            waits.readable(removal);
            waits.readable(&self.listener);
            waits.signal(&self.doorbell);
            waits.signal(&self.serial_lines.doorbell);
            self.serial.watch(&mut waits);
            self.display.watch(&mut waits);
            waits.sleep()?;
        }
        self.power_off()
    }

    fn obey(&mut self) {
        let window = self.window.clone();
        let count = control::HEAD.get(&window);
        if count == control::TAIL.get(&window) {
            return;
        }
        let command = Command::decode(
            control::COMMAND.get(&window),
            control::ARGUMENT.get(&window),
        );
        let outcome = command.map_or(Ok(Outcome::Unknown), |command| self.perform(command));
        let outcome = outcome.unwrap_or_else(|error| {
            log::error!("{command:?} has failed: {error}");
            Outcome::Failed
        });
        control::OUTCOME.set(&window, outcome as u32);
        control::TAIL.set(&window, count);
    }

    fn perform(&mut self, command: Command) -> io::Result<Outcome> {
        match (command, self.power.is_some()) {
            (Command::PowerOn { from_network }, false) => self.power_on(from_network)?,
            (Command::PowerOff, _) => self.power_off()?,
            (Command::PowerButton | Command::Nmi, true) => self.machine.press(command)?,
            (Command::Clear, false) => self.clear()?,
            (Command::EraseVariables, false) => self.machine.erase_variables()?,
            (Command::Flash { version }, _) => return self.flash(version),
            (Command::OpenDisplay, true) => {
                control::display(&self.window).clear();
                self.display.wire(Some(self.machine.display()?));
            }
            _ => return Ok(Outcome::WrongPower),
        }
        Ok(Outcome::Done)
    }

    fn power_on(&mut self, from_network: bool) -> io::Result<()> {
        let mut mac = [0; 6];
        self.bond
            .configuration(Function::Network)
            .bytes()
            .read(0, &mut mac);
        let has_channel = self.bond.is_offered(Function::Socket);
        let wires = self.machine.power_on(mac, from_network, has_channel)?;
        self.serial.wire(Some(wires.serial));
        let power = self.power.insert(Power {
            is_on: Arc::new(true.into()),
            engines: Vec::new(),
        });
        let sockets = wires.functions.into_iter().chain(wires.channel);
        for (function, socket) in Function::ALL.into_iter().zip(sockets) {
            let (lines, is_on) = (self.lines[function as usize].clone(), power.is_on.clone());
            let engine = Engine::new(&self.bond, function, lines, socket, is_on.clone())?;
            let doorbell = self.doorbell.clone();
            power.engines.push(thread::spawn(move || {
                if let Err(error) = engine.run() {
                    log::info!("{function:?}: {error}");
                }
                is_on.store(false, Ordering::Release);
                doorbell.raise();
            }));
        }
        control::POWER.set(&self.window, 1);
        Ok(())
    }

    fn power_off(&mut self) -> io::Result<()> {
        let Some(power) = self.power.take() else {
            return Ok(());
        };
        power.is_on.store(false, Ordering::Release);
        self.machine.power_off()?;
        self.lines.iter().for_each(|lines| lines.doorbell.raise());
        power
            .engines
            .into_iter()
            .for_each(|engine| drop(engine.join()));
        while self.serial.pump() {}
        self.serial_lines.interrupt.raise();
        self.serial.wire(None);
        self.display.wire(None);
        control::POWER.set(&self.window, 0);
        Ok(())
    }

    /// A hole reads as zeros, and gives the host its memory back.
    fn clear(&self) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let shadow = self.handles.get(Handle::ShadowMemory).expect("it was made");
        fallocate(shadow, hole, 0, data::SHADOW_BYTES as u64)?;
        self.bond.window.bytes().zero();
        control::display(&self.window).clear();
        Ok(())
    }

    fn flash(&mut self, version: u64) -> io::Result<Outcome> {
        let description = self.machine.describe();
        if version < description.firmware_version {
            return Ok(Outcome::Rollback);
        }
        let mut code = vec![0; description.flash_bytes as usize];
        control::staging(&self.window).bytes().read(0, &mut code);
        self.machine.flash(version, &code)?;
        control::FIRMWARE_VERSION.set(&self.window, version);
        Ok(Outcome::Done)
    }
}
