//! A queue pair of our own, in our memory and with no interrupt.

use core::cell::LazyCell;

use lostwax_hal::{DmaBuffer, HostPhys, PAGE_BYTES, Pool, Registers};

use super::command::{Command, Completion, admin, queue_flag};
use super::regs::{self, Config, Controller, Doorbell};
use super::ring::Cursor;

const MAX_ENTRIES: usize = PAGE_BYTES / size_of::<Command>();
const COMPLETIONS_OFFSET: usize = PAGE_BYTES;
const SINK_OFFSET: usize = 2 * PAGE_BYTES;
const BYTES: usize = 3 * PAGE_BYTES;

pub struct Pair {
    pub queue: u16,
    /// Made on first use: most namespaces are only probed.
    memory: LazyCell<DmaBuffer>,
    tail: u32,
    cursor: Cursor,
    in_flight: u32,
    next_id: u8,
}

impl Pair {
    pub fn new(queue: u16, controller: &Controller<impl Registers>) -> Self {
        Self {
            queue,
            memory: LazyCell::new(|| DmaBuffer::in_pool(Pool::Disk, BYTES)),
            tail: 0,
            cursor: Cursor::new(controller.deepest_queue.min(MAX_ENTRIES as u32)),
            in_flight: 0,
            next_id: 0,
        }
    }

    /// Starts a stopped controller with this pair as its admin queue.
    pub fn enable(&mut self, controller: &Controller<impl Registers>) {
        self.wipe();
        let (block, last) = (&controller.block, self.cursor.entries - 1);
        block.write(regs::ADMIN_SIZES, last << 16 | last);
        block.write_address(regs::ADMIN_SUBMISSIONS, self.memory.address(0).0);
        block.write_address(regs::ADMIN_COMPLETIONS, self.completions().0);
        block.set(regs::CONFIG, Config::STANDARD_ENTRIES | Config::ENABLE);
    }

    /// The admin commands that make this an I/O queue pair of a controller that was just started.
    pub fn creation(&mut self) -> [Command; 3] {
        self.wipe();
        let (queue, entries) = (self.queue, self.cursor.entries);
        let flags = u32::from(queue) << 16 | queue_flag::MEDIUM_PRIORITY;
        [
            Command::allocate_queues(queue),
            Command::create_queue(admin::CREATE_COMPLETIONS, queue, entries, 0)
                .with_page(self.completions()),
            Command::create_queue(admin::CREATE_SUBMISSIONS, queue, entries, flags)
                .with_page(self.memory.address(0)),
        ]
    }

    pub fn deletion(&self) -> [Command; 2] {
        [admin::DELETE_SUBMISSIONS, admin::DELETE_COMPLETIONS]
            .map(|opcode| Command::delete_queue(opcode, self.queue))
    }

    /// A page that a device may write and nobody reads.
    pub fn sink(&self) -> HostPhys {
        self.memory.address(SINK_OFFSET)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// Submits as many of the commands as there is room for, and takes no more from the iterator.
    pub fn submit(
        &mut self,
        controller: &Controller<impl Registers>,
        commands: impl Iterator<Item = Command>,
    ) {
        let before = self.in_flight;
        for command in commands.take((self.cursor.entries - 1 - before) as usize) {
            let offset = self.tail as usize * size_of::<Command>();
            self.memory
                .store(offset, command.with_id(self.next_id.into()));
            self.next_id = self.next_id.wrapping_add(1);
            self.tail = (self.tail + 1) % self.cursor.entries;
            self.in_flight += 1;
        }
        if self.in_flight != before {
            controller.ring(Doorbell::Submitted(self.queue), self.tail);
        }
    }

    /// Hands over the completions that have come.
    pub fn reap(
        &mut self,
        controller: &Controller<impl Registers>,
        mut each: impl FnMut(Completion),
    ) {
        let before = self.in_flight;
        while !self.is_idle() {
            let status = COMPLETIONS_OFFSET + self.cursor.status_offset();
            if !self.cursor.is_new(self.memory.load(status)) {
                break;
            }
            each(self.memory.load(COMPLETIONS_OFFSET + self.cursor.offset()));
            self.cursor.advance();
            self.in_flight -= 1;
        }
        if self.in_flight != before {
            controller.ring(Doorbell::Acknowledged(self.queue), self.cursor.index);
        }
    }

    /// A reset has taken the commands in flight.
    pub fn forget(&mut self) {
        self.in_flight = 0;
    }

    /// The controller must not be using the pair.
    pub fn wipe(&mut self) {
        self.memory.bytes(0, BYTES).fill(0);
        (self.tail, self.in_flight) = (0, 0);
        self.cursor = Cursor::new(self.cursor.entries);
    }

    fn completions(&self) -> HostPhys {
        self.memory.address(COMPLETIONS_OFFSET)
    }
}
