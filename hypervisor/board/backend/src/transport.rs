//! How a device reaches its guest: through IO-Bond's shadow rings, or by vhost-user.

use std::io;

use lostwax_cell::wait::{Signal, Waits};
use lostwax_iobond::data::{self, Bond, Function, Message};
use lostwax_virtq::{Area, Fault, Memory, Queue};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use crate::port::{Change, Offer, Port, Start};
use crate::protocol::{Handle, Handles};

pub struct Transport {
    way: Way,
    faults: u64,
}

enum Way {
    Shadow(Shadow),
    Direct(Port),
}

impl Transport {
    /// Also offers the function: it tells the card what to show the board.
    pub fn shadow(
        bond: &Bond,
        function: Function,
        offer: &Offer,
        handles: &mut Handles,
    ) -> io::Result<Self> {
        let registers = bond.registers(function);
        data::DEVICE_FEATURES.set(&registers, offer.features);
        let configuration = offer.configuration.as_deref().unwrap_or_default();
        bond.configuration(function).bytes().write(0, configuration);
        let tails = (0..function.queues()).map(|queue| bond.queue(function, queue).registers);
        let doorbell: Signal = handles.take(Handle::Doorbell(function as u8))?;
        // The last back end may have died between answering the mailbox and saying so.
        doorbell.raise();
        Ok(Self::by(Way::Shadow(Shadow {
            bond: bond.clone(),
            function,
            registers,
            tails: tails.collect(),
            memory: bond.memory(),
            interrupt: handles.take(Handle::Interrupt(function as u8))?,
            doorbell,
            started: 0,
            inherited: None,
            unanswered: None,
        })))
    }

    pub fn direct(function: Function, offer: &Offer, handles: &mut Handles) -> io::Result<Self> {
        let socket = handles.take(Handle::Socket(function as u8))?;
        let port = Port::new(socket, offer.clone().by_vhost_user(function))?;
        Ok(Self::by(Way::Direct(port)))
    }

    fn by(way: Way) -> Self {
        Self { way, faults: 0 }
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        match &self.way {
            Way::Shadow(shadow) => &shadow.memory,
            Way::Direct(port) => port.memory(),
        }
    }

    pub fn next_change(&mut self) -> io::Result<Option<Change>> {
        match &mut self.way {
            Way::Shadow(shadow) => Ok(shadow.next_change()),
            Way::Direct(port) => port.next_change(),
        }
    }

    /// Shows the guest what has been given back.
    #[inline]
    pub fn publish(&self, number: usize, queue: &mut Queue) {
        if queue.publish_with(|used| self.move_tail(number, used)) == Some(true) {
            self.notify(number);
        }
    }

    /// After a start: the last back end may have died between publishing and saying so.
    pub fn catch_up(&self, number: usize, queue: &Queue) {
        self.move_tail(number, queue.published());
        self.notify(number);
    }

    #[inline]
    fn move_tail(&self, number: usize, used: u16) {
        if let Way::Shadow(shadow) = &self.way {
            data::TAIL.set(&shadow.tails[number], used);
        }
    }

    /// A card in silicon sees its register change, and never asks for this.
    fn notify(&self, number: usize) {
        match &self.way {
            Way::Shadow(shadow) => shadow.doorbell.raise(),
            Way::Direct(port) => port.interrupt(number),
        }
    }

    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        match &self.way {
            Way::Shadow(shadow) => waits.signal(&shadow.interrupt),
            Way::Direct(port) => port.watch(waits),
        }
    }

    /// A guest can do this in a loop, so only the first is logged.
    pub fn note(&mut self, fault: Fault) {
        if self.faults == 0 {
            log::warn!("the guest has broken a queue: {fault}");
        }
        self.faults += 1;
    }

    /// The guest's kicks. Through IO-Bond those stop at the card, and this counts its interrupts.
    pub fn notifications(&self) -> u64 {
        match &self.way {
            Way::Shadow(shadow) => shadow.interrupt.heard(),
            Way::Direct(port) => port.kicks(),
        }
    }

    /// Those that the card has caught are included.
    pub fn faults(&self) -> u64 {
        match &self.way {
            Way::Shadow(shadow) => self.faults + u64::from(data::FAULTS.get(&shadow.registers)),
            Way::Direct(_) => self.faults,
        }
    }
}

impl Offer {
    /// QEMU has a NIC's configuration itself.
    pub fn by_vhost_user(self, function: Function) -> Self {
        Self {
            configuration: self.configuration.filter(|_| function != Function::Network),
            ..self
        }
    }
}

struct Shadow {
    bond: Bond,
    function: Function,
    registers: Area,
    tails: Vec<Area>,
    memory: Memory,
    interrupt: Signal,
    doorbell: Signal,
    /// A bit for each queue that the device has been given.
    started: u32,
    /// The queues that were running when this back end came, and that it has yet to start.
    inherited: Option<u32>,
    /// The mailbox's count, if the device is acting on its message.
    unanswered: Option<u32>,
}

impl Shadow {
    fn next_change(&mut self) -> Option<Change> {
        let all = (1 << self.function.queues()) - 1;
        let running = || data::RUNNING.get(&self.registers) & all;
        let inherited = self.inherited.get_or_insert_with(running);
        if *inherited != 0 {
            let queue = inherited.trailing_zeros();
            *inherited &= !(1 << queue);
            return Some(self.start(queue as usize));
        }
        loop {
            if let Some(count) = self.unanswered.take() {
                data::MAILBOX_TAIL.set(&self.registers, count);
                self.doorbell.raise();
            }
            let count = data::MAILBOX_HEAD.get(&self.registers);
            if count == data::MAILBOX_TAIL.get(&self.registers) {
                return None;
            }
            self.unanswered = Some(count);
            let is_one_of = |queues: u32, queue: usize| queue < 32 && queues & (1 << queue) != 0;
            match Message::decode(data::MAILBOX.get(&self.registers)) {
                Some(Message::Start(queue)) if is_one_of(all & !self.started, queue) => {
                    return Some(self.start(queue));
                }
                Some(Message::Stop(queue)) if is_one_of(self.started, queue) => {
                    self.started &= !(1 << queue);
                    return Some(Change::Stop(queue));
                }
                _ => {}
            }
        }
    }

    fn start(&mut self, queue: usize) -> Change {
        self.started |= 1 << queue;
        let shadow = self.bond.queue(self.function, queue);
        // The card has the board's event indices. Shadow rings go by their flags.
        let events = lostwax_virtq::feature(VIRTIO_RING_F_EVENT_IDX);
        Change::Start(Start {
            queue,
            features: data::DRIVER_FEATURES.get(&self.registers) & !events,
            rings: Ok(shadow.rings),
            journal: shadow.journal,
        })
    }
}
