//! A virtio-net device on PCI. Names are those of the virtio 1.2 specification.

use std::iter;

use lostwax_hal::{Registers, Width, Window};

use super::{Card, MAC, Rom, State, fill, read, write};
use crate::function::Function;
use crate::number;

pub const F_MTU: u64 = 1 << 3;
pub const F_MAC: u64 = 1 << 5;
pub const F_MRG_RXBUF: u64 = 1 << 15;
pub const F_VERSION_1: u64 = 1 << 32;
pub const F_ACCESS_PLATFORM: u64 = 1 << 33;
pub const F_RING_PACKED: u64 = 1 << 34;

// The common structure, which starts BAR 4.
const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURE: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURE: usize = 0x0C;
const DEVICE_STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_SIZE: usize = 0x18;
const QUEUE_ENABLE: usize = 0x1C;
const QUEUE_NOTIFY_OFF: usize = 0x1E;
const QUEUE_DESC: usize = 0x20;
const QUEUE_DRIVER: usize = 0x28;
const QUEUE_DEVICE: usize = 0x30;

const NOTIFY: usize = 0x3000;
const NOTIFY_MULTIPLIER: usize = 8;

// No registers: where the accepted features are kept, and each queue's registers and indices.
const ACCEPTED: usize = 0x80;
const RX: usize = 0x100;
const TX: usize = 0x200;
const NOTIFIED: usize = 0x40;
const POPPED: usize = 0x44;

const DRIVER_OK: u32 = 4;
const FEATURES_OK: u32 = 8;
const DESC_F_WRITE: u64 = 2;
const AVAIL_F_NO_INTERRUPT: u8 = 1;
const HEADER: [u8; 12] = [0; 12];

#[derive(Clone)]
pub struct Options {
    pub features: u64,
    /// Those without which the device does not work.
    pub required: u64,
    pub mtu: u16,
    pub queue_size: u16,
    /// Configuration space.
    pub config: Vec<u8>,
}

impl Default for Options {
    fn default() -> Self {
        let mut config = vec![0; 256];
        config[0x34] = 0x40;
        // MSI-X, whose fourth byte looks like the type of a structure.
        config[0x40..0x44].copy_from_slice(&[0x11, 0x90, 0, 1]);
        for (at, next, kind, bar, offset) in [
            (0x90, 0x70, 2, 4, NOTIFY as u32),
            (0x70, 0x50, 4, 2, 0x10),
            (0x50, 0, 1, 4, 0),
        ] {
            let words = [bar, offset, 0x1000, NOTIFY_MULTIPLIER as u32].map(u32::to_le_bytes);
            config[at..at + 4].copy_from_slice(&[0x09, next, 20, kind]);
            config[at + 4..at + 20].copy_from_slice(words.as_flattened());
        }
        Self {
            features: F_MAC | F_MRG_RXBUF | F_VERSION_1 | F_ACCESS_PLATFORM | F_RING_PACKED,
            required: F_VERSION_1 | F_ACCESS_PLATFORM,
            mtu: 0,
            queue_size: 256,
            config,
        }
    }
}

#[derive(Clone)]
pub struct Virtio {
    state: State,
    options: Options,
}

/// A buffer that the device has taken from a queue.
pub struct Buffer {
    id: u32,
    address: u64,
    bytes: usize,
}

impl Virtio {
    pub fn new(options: Options) -> Self {
        let state = State::default();
        state.set(DEVICE_STATUS, 0x0F);
        state.set(RX + POPPED, 5);
        Self { state, options }
    }

    /// Takes the next receive buffer, to be used in any order.
    pub fn prefetch(&self) -> Option<Buffer> {
        self.pop(RX, DESC_F_WRITE)
    }

    pub fn deliver(&self, buffer: &Buffer, frame: &[u8]) {
        fill(buffer.address, buffer.bytes, &[&HEADER, frame].concat());
        self.push(RX, buffer.id, (HEADER.len() + frame.len()) as u32);
    }

    /// The device looks for buffers only as far as it was notified.
    fn pop(&self, queue: usize, flags: u64) -> Option<Buffer> {
        let state = &self.state;
        let popped = state.get(queue + POPPED);
        if !self.is_running() || popped == state.get(queue + NOTIFIED) {
            return None;
        }
        state.set(queue + POPPED, (popped + 1) & 0xFFFF);
        let size = state.get(queue + QUEUE_SIZE);
        let entry = state.wide(queue + QUEUE_DRIVER) + 4 + 2 * u64::from(popped % size);
        let id = number(&read(entry, 2)) as u32;
        assert!(id < size, "a descriptor outside the table");
        let descriptor = read(state.wide(queue + QUEUE_DESC) + 16 * u64::from(id), 16);
        assert_eq!(number(&descriptor[12..14]), flags);
        Some(Buffer {
            id,
            address: number(&descriptor[..8]),
            bytes: number(&descriptor[8..12]) as usize,
        })
    }

    fn push(&self, queue: usize, id: u32, length: u32) {
        let used = self.state.wide(queue + QUEUE_DEVICE);
        assert!(used.is_multiple_of(4), "an unaligned used ring");
        let index = number(&read(used + 2, 2));
        let entry = used + 4 + 8 * (index % u64::from(self.state.get(queue + QUEUE_SIZE)));
        write(entry, [id, length].map(u32::to_le_bytes).as_flattened());
        write(used + 2, &((index + 1) as u16).to_le_bytes());
    }

    fn selected(&self) -> usize {
        [RX, TX][self.state.get(QUEUE_SELECT) as usize]
    }

    fn set_status(&self, mut status: u32) {
        let (state, accepted) = (&self.state, self.state.wide(ACCEPTED));
        if status == 0 {
            if !state.wedged.get() {
                state.clear();
            }
            return;
        }
        assert_eq!(state.get(DEVICE_STATUS) & !status, 0, "a bit was cleared");
        assert_eq!(accepted & !self.options.features, 0, "never offered");
        assert_eq!(
            accepted & (F_MTU | F_MRG_RXBUF | F_RING_PACKED),
            0,
            "not simulated"
        );
        if self.options.required & !accepted != 0 {
            status &= !FEATURES_OK;
        }
        state.set(DEVICE_STATUS, status);
    }

    fn notify(&self, offset: usize, number_written: u32) {
        let (state, queue) = (&self.state, [RX, TX][number_written as usize]);
        assert_eq!(offset, NOTIFY + queue / RX * NOTIFY_MULTIPLIER);
        assert!(
            self.is_running() && state.has(queue + QUEUE_ENABLE, 1),
            "too early"
        );
        let index = read(state.wide(queue + QUEUE_DRIVER) + 2, 2);
        state.set(queue + NOTIFIED, number(&index) as u32);
    }
}

impl Card for Virtio {
    fn function(&self) -> Function {
        let device = [
            &[0; 0x10][..],
            &MAC,
            &[0; 4],
            &self.options.mtu.to_le_bytes(),
        ];
        Function::default()
            .with_config(Rom(self.options.config.clone()))
            .with(Window::Bar(2), Rom(device.concat()))
            .with(Window::Bar(4), self.clone())
    }

    fn state(&self) -> &State {
        &self.state
    }

    /// Of a frame that it cannot deliver, it returns the buffer with nothing written.
    fn arrive(&self, frame: &[u8], damaged: bool) -> bool {
        let buffer = self.prefetch().inspect(|buffer| {
            assert!(buffer.bytes >= 1526, "too short for a standard frame");
            match damaged || HEADER.len() + frame.len() > buffer.bytes {
                true => self.push(RX, buffer.id, 0),
                false => self.deliver(buffer, frame),
            }
        });
        buffer.is_some()
    }

    fn send(&self) -> Vec<Vec<u8>> {
        let send = |buffer: Buffer| {
            self.push(TX, buffer.id, 0);
            let bytes = read(buffer.address, buffer.bytes);
            bytes.strip_prefix(&HEADER).expect("no offload").to_vec()
        };
        iter::from_fn(|| self.pop(TX, 0)).map(send).collect()
    }

    fn lie(&self, status: u64) {
        if self.is_running() {
            self.push(RX, status as u32, (status >> 32) as u32);
        }
    }

    fn is_running(&self) -> bool {
        self.state.has(DEVICE_STATUS, FEATURES_OK | DRIVER_OK)
    }

    fn may_interrupt(&self) -> bool {
        let asks = |queue| match self.state.wide(queue + QUEUE_DRIVER) {
            0 => true,
            ring => read(ring, 1) != [AVAIL_F_NO_INTERRUPT],
        };
        self.is_running() && (asks(RX) || asks(TX))
    }
}

fn width_of(register: usize) -> Width {
    match register {
        DEVICE_STATUS => Width::Byte,
        QUEUE_SELECT..QUEUE_DESC | NOTIFY.. => Width::Word,
        _ => Width::Dword,
    }
}

impl Registers for Virtio {
    fn load(&self, offset: usize, width: Width) -> u32 {
        assert_eq!(width, width_of(offset));
        let half = self.state.get(DEVICE_FEATURE_SELECT);
        match offset {
            DEVICE_FEATURE => (self.options.features >> (32 * half)) as u32,
            QUEUE_SIZE => self.options.queue_size.into(),
            QUEUE_NOTIFY_OFF => (self.selected() / RX) as u32,
            _ => self.state.get(offset),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        assert_eq!(width, width_of(offset));
        let state = &self.state;
        state.writes.update(|writes| writes + 1);
        match offset {
            DEVICE_STATUS => self.set_status(value),
            DRIVER_FEATURE => {
                let half = state.get(DRIVER_FEATURE_SELECT) as usize;
                state.set(ACCEPTED + 4 * half, value);
            }
            NOTIFY.. => self.notify(offset, value),
            QUEUE_SIZE.. => {
                let fits = value.is_power_of_two() && value <= self.options.queue_size.into();
                assert!(offset != QUEUE_SIZE || fits, "a queue of {value}");
                assert!(
                    !state.has(self.selected() + QUEUE_ENABLE, 1),
                    "a queue moved in use"
                );
                state.set(self.selected() + offset, value);
            }
            _ => state.set(offset, value),
        }
    }
}
