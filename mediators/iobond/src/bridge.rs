//! The DMA engine of one queue: a device to the board, and a driver to the base.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use lostwax_virtq::{Area, Buffers, Chain, Driver, Fault, Memory, Queue, Rings};
use virtio_bindings::virtio_blk::VIRTIO_BLK_S_OK;

use crate::data::{self, Bond, Function, SHADOW_SIZE};
use crate::piece::{HEADER, Piece};
use crate::pool::Pool;

/// How many chains go each way in one step. The other side can then start on them.
const BURST: usize = 16;

/// A board's chain, from its fetch until it is given back.
#[derive(Default)]
struct Flight {
    is_open: bool,
    board: Chain,
    piece: Piece,
    shadow: Chain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub has_moved: bool,
    pub interrupt_board: bool,
    pub interrupt_base: bool,
}

pub struct Bridge {
    function: Function,
    /// The card's block for the function, and for this queue.
    function_registers: Area,
    registers: Area,
    is_broken: bool,

    board: Queue,
    /// By the board's head.
    flights: Vec<Flight>,
    fetched: Chain,
    /// The flights that wait for buffers, oldest first.
    waiting: VecDeque<u16>,

    shadow: Driver,
    shadow_memory: Memory,
    pool: Pool,
    /// The flight of each shadow head that the base holds.
    owners: Vec<Option<u16>>,
    collected: u16,
}

impl Bridge {
    /// Resets the shadow queue, of which the base must have let go.
    pub fn start(
        bond: &Bond,
        function: Function,
        queue: usize,
        rings: Rings,
        features: u64,
    ) -> Self {
        let shadow = bond.queue(function, queue);
        shadow.state.bytes().zero();
        shadow.registers.bytes().zero();
        let driver = Driver::new(shadow.rings, 0);
        driver.refuse_interrupts();
        Self {
            function,
            function_registers: bond.registers(function),
            registers: shadow.registers,
            is_broken: false,
            flights: (0..rings.size()).map(|_| Flight::default()).collect(),
            board: Queue::new(rings, features),
            fetched: Chain::default(),
            waiting: VecDeque::new(),
            shadow: driver,
            shadow_memory: bond.memory(),
            pool: Pool::new(shadow.buffers),
            owners: vec![None; SHADOW_SIZE.into()],
            collected: 0,
        }
    }

    /// Moves a bounded amount each way. `memory` is the board's.
    pub fn step(&mut self, memory: &Memory) -> Progress {
        if self.is_broken {
            return Progress::default();
        }
        let before = self.collected;
        if let Err(fault) = self.collect(memory).and_then(|()| self.fetch(memory)) {
            self.is_broken = true;
            data::record(&self.function_registers, fault);
        }
        let offered = self.shadow.publish();
        if offered.is_some() {
            data::HEAD.set(&self.registers, self.shadow.offered());
        }
        Progress {
            has_moved: offered.is_some() || self.collected != before,
            interrupt_board: self.board.publish() == Some(true),
            interrupt_base: offered == Some(true),
        }
    }

    /// Asks both sides for a notification, and says whether there is work already.
    pub fn doze(&self) -> bool {
        if self.is_broken {
            return false;
        }
        self.shadow.ask_for_interrupts(self.collected);
        data::TAIL.get(&self.registers) != self.collected
            || (self.waiting.is_empty() && self.board.ask_for_kicks())
    }

    pub fn wake(&self) {
        self.shadow.refuse_interrupts();
        self.board.refuse_kicks();
    }

    fn fetch(&mut self, memory: &Memory) -> Result<(), Fault> {
        for _ in 0..BURST {
            if self.waiting.is_empty() && self.board.take(memory, &mut self.fetched)? {
                let flight = &mut self.flights[usize::from(self.fetched.head)];
                if mem::replace(&mut flight.is_open, true) {
                    return Err(Fault::Repeated);
                }
                mem::swap(&mut flight.board, &mut self.fetched);
                flight.piece = Piece::first(self.function, &flight.board, memory)?;
                self.waiting.push_back(flight.board.head);
            }
            match self.waiting.front().copied() {
                Some(head) if self.send(head, memory)? => self.waiting.pop_front(),
                _ => break,
            };
        }
        Ok(())
    }

    /// Says whether there were buffers for it.
    fn send(&mut self, head: u16, memory: &Memory) -> Result<bool, Fault> {
        let flight = &mut self.flights[usize::from(head)];
        let (readable, writable) = flight.piece.lengths(&flight.board);
        if !self.pool.allot(readable, writable, &mut flight.shadow) {
            return Ok(false);
        }
        let (to, mut at) = (&flight.shadow.readable, 0);
        if let Piece::Of(transfer) = &flight.piece {
            to.write(&self.shadow_memory, 0, &transfer.header())?;
            at = HEADER;
        }
        let outward = flight.piece.outward(&flight.board);
        let from = (&flight.board.readable, memory);
        copy(from, outward, (to, &self.shadow_memory), at)?;
        self.pool.describe(&flight.shadow, &self.shadow);
        self.owners[usize::from(flight.shadow.head)] = Some(head);
        self.shadow.offer(flight.shadow.head);
        Ok(true)
    }

    fn collect(&mut self, memory: &Memory) -> Result<(), Fault> {
        let ready = data::TAIL.get(&self.registers).wrapping_sub(self.collected);
        for _ in 0..usize::from(ready).min(BURST) {
            let used = self.shadow.used(self.collected);
            let owner = self.owners.get_mut(used.head as usize);
            let head = owner.and_then(Option::take).ok_or(Fault::Repeated)?;
            self.collected = self.collected.wrapping_add(1);
            self.land(head, used.written, memory)?;
        }
        Ok(())
    }

    fn land(&mut self, head: u16, written: u32, memory: &Memory) -> Result<(), Fault> {
        let flight = &mut self.flights[usize::from(head)];
        let (from, to) = (&flight.shadow.writable, &flight.board.writable);
        let inward = flight.piece.inward(&flight.board);
        let mut written = u64::from(written).min(inward.end - inward.start);
        let shadow = (from, &self.shadow_memory);
        copy(shadow, 0..written, (to, memory), inward.start)?;
        self.pool.release(&flight.shadow);
        if let Piece::Of(transfer) = &mut flight.piece {
            let mut status = [0];
            from.read(&self.shadow_memory, from.len() - 1, &mut status)?;
            if status == [VIRTIO_BLK_S_OK as u8] && transfer.advance() {
                self.waiting.push_back(head);
                return Ok(());
            }
            to.write(memory, to.len() - 1, &status)?;
            written = to.len();
        }
        flight.is_open = false;
        self.board.give_back(head, written as u32);
        Ok(())
    }
}

fn copy(
    (from, from_memory): (&Buffers, &Memory),
    range: Range<u64>,
    (to, to_memory): (&Buffers, &Memory),
    mut at: u64,
) -> Result<(), Fault> {
    for segment in from.range(range) {
        let bytes = from_memory.bytes(segment.address, segment.length as usize)?;
        to.copy_from(to_memory, at, bytes)?;
        at += u64::from(segment.length);
    }
    Ok(())
}
