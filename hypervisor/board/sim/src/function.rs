//! One virtio function of the card: its mailbox, and a bridge for each queue.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lostwax_backend::port::{Change, Offer, Port, Start};
use lostwax_cell::wait::{Rhythm, Signal, Waits};
use lostwax_iobond::Bridge;
use lostwax_iobond::data::{self, Bond, Function, Message};
use lostwax_virtq::Area;

/// A function's lines to the base.
pub struct Lines {
    pub interrupt: Signal,
    pub doorbell: Signal,
}

pub struct Engine {
    bond: Bond,
    function: Function,
    registers: Area,
    lines: Arc<Lines>,
    is_on: Arc<AtomicBool>,
    port: Port,
    bridges: Vec<Option<Bridge>>,
}

impl Engine {
    pub fn new(
        bond: &Bond,
        function: Function,
        lines: Arc<Lines>,
        socket: UnixStream,
        is_on: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let (registers, mut configuration) =
            (bond.registers(function), vec![0; data::CONFIGURATION_BYTES]);
        bond.configuration(function)
            .bytes()
            .read(0, &mut configuration);
        let offer = Offer {
            features: data::DEVICE_FEATURES.get(&registers),
            configuration: Some(configuration),
            queues: function.queues(),
        };
        Ok(Self {
            port: Port::new(socket, offer.by_vhost_user(function))?,
            bridges: (0..function.queues()).map(|_| None).collect(),
            bond: bond.clone(),
            function,
            registers,
            lines,
            is_on,
        })
    }

    /// Until the board is off.
    pub fn run(mut self) -> io::Result<()> {
        let mut rhythm = Rhythm::default();
        while self.is_on.load(Ordering::Acquire) {
            while let Some(change) = self.port.next_change()? {
                match change {
                    Change::Start(start) => self.start(start)?,
                    Change::Stop(queue) => self.stop(queue)?,
                }
            }
            if rhythm.poll(|_| Ok(self.step()))? {
                let mut waits = Waits::default();
                waits.signal(&self.lines.doorbell);
                self.port.watch(&mut waits);
                waits.not_if(self.bridges.iter().flatten().any(Bridge::doze));
                waits.not_if(!self.is_on.load(Ordering::Acquire));
                rhythm.sleep(waits)?;
                self.bridges.iter().flatten().for_each(Bridge::wake);
            }
        }
        Ok(())
    }

    fn step(&mut self) -> bool {
        let mut has_moved = false;
        for (queue, bridge) in self.bridges.iter_mut().enumerate() {
            let Some(bridge) = bridge else { continue };
            let progress = bridge.step(self.port.memory());
            has_moved |= progress.has_moved;
            if progress.interrupt_base {
                self.lines.interrupt.raise();
            }
            if progress.interrupt_board {
                self.port.interrupt(queue);
            }
        }
        has_moved
    }

    fn start(&mut self, start: Start) -> io::Result<()> {
        let (queue, features) = (start.queue, start.features);
        match start.rings {
            Ok(rings) => {
                let bridge = Bridge::start(&self.bond, self.function, queue, rings, features);
                self.bridges[queue] = Some(bridge);
                data::DRIVER_FEATURES.set(&self.registers, features);
                self.post(Message::Start(queue))
            }
            Err(fault) => {
                data::record(&self.registers, fault);
                Ok(())
            }
        }
    }

    fn stop(&mut self, queue: usize) -> io::Result<()> {
        match self.bridges.get_mut(queue).and_then(Option::take) {
            Some(_) => self.post(Message::Stop(queue)),
            None => Ok(()),
        }
    }

    /// The board's access to its device waits for the answer, also while the base has no back end.
    fn post(&self, message: Message) -> io::Result<()> {
        let registers = &self.registers;
        let running = self.bridges.iter().enumerate();
        let running = running.map(|(queue, it)| u32::from(it.is_some()) << queue);
        data::RUNNING.set(registers, running.sum());
        let count = data::MAILBOX_HEAD.get(registers).wrapping_add(1);
        data::MAILBOX.set(registers, message.encode());
        data::MAILBOX_HEAD.set(registers, count);
        self.lines.interrupt.raise();
        while data::MAILBOX_TAIL.get(registers) != count && self.is_on.load(Ordering::Acquire) {
            let mut waits = Waits::default();
            waits.signal(&self.lines.doorbell);
            waits.sleep()?;
        }
        Ok(())
    }
}
