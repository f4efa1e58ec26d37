//! Moves the guest's RTL8139C+.
//!
//! Its interrupt status cannot be set. But our own frames leave it saying that something was sent and
//! something received, which has the driver look at both rings.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use lostwax_hal::{Board, DmaLog, GuestPhys, Registers};
use serde::{Deserialize, Serialize};

use super::pointers::{Loop, Pointers, set_address};
use super::regs::{self, CPlusCommand, Command, EepromMode, Events};
use super::ring::{Ring, Rings};
use crate::net::mac_in;
use crate::net::tenant::{DRAIN, Mapped, REARRANGED, page_of};
use crate::register::Block;
use crate::state::{Device, Function, Module, Refusal, Shadows, pause};

const REGISTER_BYTES: u64 = 256;
const BOTH_UNITS: Command = Command::RECEIVE.union(Command::TRANSMIT);

#[derive(Serialize, Deserialize)]
struct State {
    mac: [u8; 6],
    multicast_filter: u64,
    c_plus_command: u16,
    receive_ring: u64,
    transmit_ring: u64,
    urgent_ring: u64,
    receive_config: u32,
    transmit_config: u32,
    transmit_threshold: u8,
    configs: [u8; 3],
    early_interrupts: u16,
    interrupt_mask: u16,
    /// None while its units are off.
    pointers: Option<Pointers>,
}

/// A descriptor keeps its buffer's address until the driver writes to it, so that is when to note it.
struct Followed<R> {
    mapped: Option<Mapped<R>>,
    rings: Option<Rings>,
    is_lost: bool,
}

struct Card<B: Board> {
    board: B,
    function: Function,
    followed: Option<Followed<B::Registers>>,
}

pub fn module<B: Board>(board: &B, function: &Function) -> Box<dyn Module> {
    Box::new(Card {
        board: board.clone(),
        function: *function,
        followed: None,
    })
}

fn is_on(card: &Block<impl Registers>) -> bool {
    card.get(regs::COMMAND).intersects(BOTH_UNITS)
}

/// Puts back what a [`Loop`] changes, and lets frames and interrupts through.
fn go(card: &Block<impl Registers>, state: &State) {
    set_address(card, state.mac);
    card.write(regs::TRANSMIT_CONFIG, state.transmit_config);
    card.write(regs::RECEIVE_CONFIG, state.receive_config);
    let mask = Events::from_bits_retain(state.interrupt_mask);
    card.set(regs::INTERRUPT_MASK, mask);
}

impl<B: Board> Card<B> {
    fn mapped(&self) -> Option<Mapped<B::Registers>> {
        Mapped::find(&self.board, &self.function, 1, REGISTER_BYTES)
    }

    fn card(&self) -> Option<Block<B::Registers>> {
        self.mapped().map(|mapped| mapped.card)
    }

    /// None while the card is off.
    fn rings(&self) -> Result<Option<Rings>, Refusal> {
        let Some(card) = self.card().filter(is_on) else {
            return Ok(None);
        };
        let both_rings = CPlusCommand::RECEIVE | CPlusCommand::TRANSMIT;
        if !card.get(regs::COMMAND).contains(BOTH_UNITS)
            || !card.get(regs::C_PLUS_COMMAND).contains(both_rings)
        {
            return Err("its driver does not both send and receive in C+ mode, as 8139cp does");
        }
        let ring = |register| Ring::find(&self.board.memory(), card.read_address(register));
        Ok(Some(Rings {
            receive: ring(regs::RECEIVE_RING)?,
            transmit: ring(regs::TRANSMIT_RING)?,
        }))
    }
}

impl<B: Board> Device for Card<B> {
    /// None for a card that is asleep.
    type State = Option<State>;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        self.function.name("rtl8139")
    }

    fn admit(&self) -> Result<(), Refusal> {
        self.rings().map(drop)
    }

    fn prepare(&mut self) {
        crate::pci::turn_on(&self.board.config(self.function.address));
        if let Some(Err(error)) = self.card().map(|it| super::reset(&it, &self.board.clock())) {
            log::warn!("{}: {error}", self.name());
        }
    }

    fn is_quiet(&self) -> bool {
        let memory = self.board.memory();
        let is_sending = |ring: Ring| (0..ring.slots).any(|slot| ring.card_owns(&memory, slot));
        let is_unlocked = |card: Block<_>| {
            card.get(regs::EEPROM_COMMAND)
                .intersects(EepromMode::UNLOCKED)
        };
        let rings = self.rings().unwrap_or(None);
        !rings.is_some_and(|it| is_sending(it.transmit)) && !self.card().is_some_and(is_unlocked)
    }

    fn save(&mut self, _: &Shadows, log: &mut dyn DmaLog) -> Result<Self::State, Refusal> {
        let rings = self.rings()?;
        if (self.followed.as_ref()).is_some_and(|it| it.is_lost || it.rings != rings) {
            return Err(REARRANGED);
        }
        let Some(card) = self.card() else {
            return Ok(None);
        };
        let mut state = State {
            mac: mac_in(card.read_address(regs::ADDRESS)),
            multicast_filter: card.read_address(regs::MULTICAST_FILTER),
            c_plus_command: card.get(regs::C_PLUS_COMMAND).bits(),
            receive_ring: card.read_address(regs::RECEIVE_RING),
            transmit_ring: card.read_address(regs::TRANSMIT_RING),
            urgent_ring: card.read_address(regs::URGENT_RING),
            receive_config: card.read(regs::RECEIVE_CONFIG),
            transmit_config: card.read(regs::TRANSMIT_CONFIG),
            transmit_threshold: card.load(regs::TRANSMIT_THRESHOLD),
            configs: regs::CONFIGS.map(|register| card.load(register)),
            early_interrupts: card.load(regs::EARLY_INTERRUPTS),
            interrupt_mask: card.get(regs::INTERRUPT_MASK).bits(),
            pointers: None,
        };
        card.set(regs::INTERRUPT_MASK, Events::empty());
        // Turning the receiver off would lose its place.
        card.write(
            regs::RECEIVE_CONFIG,
            state.receive_config & !regs::ACCEPT_ANY,
        );
        pause(&self.board.clock(), DRAIN);
        Device::collect(self, log);
        let found = rings.map(|rings| Loop::new(&self.board, &card, rings)?.find());
        state.pointers = found.transpose().inspect_err(|_| go(&card, &state))?;
        Ok(Some(state))
    }

    fn resume(&mut self, state: &Self::State) {
        if let (Some(card), Some(state)) = (self.card(), state) {
            go(&card, state);
        }
    }

    fn restore(&mut self, state: &Self::State, _: &mut Shadows) -> Result<(), Refusal> {
        let Some(state) = state else { return Ok(()) };
        let card = self.card().ok_or("its registers cannot be reached")?;
        card.set(regs::EEPROM_COMMAND, EepromMode::UNLOCKED);
        for (register, value) in regs::CONFIGS.into_iter().zip(state.configs) {
            card.store(register, value);
        }
        card.set(regs::EEPROM_COMMAND, EepromMode::empty());
        // Entering C+ mode may spoil the rings' addresses, so it comes first.
        let c_plus = CPlusCommand::from_bits_retain(state.c_plus_command);
        card.set(regs::C_PLUS_COMMAND, c_plus);
        card.write_address(regs::RECEIVE_RING, state.receive_ring);
        card.write_address(regs::TRANSMIT_RING, state.transmit_ring);
        card.write_address(regs::URGENT_RING, state.urgent_ring);
        card.write_address(regs::MULTICAST_FILTER, state.multicast_filter);
        card.store(regs::EARLY_INTERRUPTS, state.early_interrupts);
        let closed = state.receive_config & !regs::ACCEPT_ANY;
        card.write(regs::RECEIVE_CONFIG, closed);
        if state.pointers.is_some() {
            card.set(regs::COMMAND, BOTH_UNITS);
        }
        // A unit takes its settings only while it is on.
        card.write(regs::RECEIVE_CONFIG, closed);
        card.write(regs::TRANSMIT_CONFIG, state.transmit_config);
        card.store(regs::TRANSMIT_THRESHOLD, state.transmit_threshold);
        if let Some((pointers, rings)) = state.pointers.zip(self.rings()?) {
            Loop::new(&self.board, &card, rings)?.set(pointers, state.mac)?;
        }
        go(&card, state);
        Ok(())
    }

    fn begin_logging(&mut self) -> Vec<GuestPhys> {
        let (mapped, rings) = (self.mapped(), self.rings().unwrap_or(None));
        let pages = match (rings, &mapped) {
            (Some(Rings { receive, .. }), _) => {
                let last = receive.base.plus(receive.bytes() as u64 - 1);
                vec![page_of(receive.base.0), page_of(last.0)]
            }
            // A card that is off must stay so.
            (None, Some(mapped)) => vec![page_of(mapped.start)],
            (None, None) => Vec::new(),
        };
        self.followed = Some(Followed {
            mapped,
            rings,
            is_lost: false,
        });
        pages
    }

    fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        _: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), Refusal> {
        let Some(followed) = &mut self.followed else {
            return Ok(());
        };
        let Some(Mapped { start, card }) = &followed.mapped else {
            return Ok(());
        };
        if let Some(Rings { receive, .. }) = followed.rings {
            for slot in receive.under(at, bytes) {
                receive.note_filled(&self.board.memory(), slot, log);
                // A driver turns the card off, and then clears the ring that it is giving up.
                followed.is_lost |= slot == 0 && !is_on(card);
            }
        } else {
            let command = GuestPhys(start + regs::COMMAND.offset as u64);
            followed.is_lost |= (at..at.plus(bytes.into())).contains(&command);
        }
        if followed.is_lost {
            Err(REARRANGED)
        } else {
            Ok(())
        }
    }

    fn collect(&mut self, log: &mut dyn DmaLog) {
        let now = self.rings();
        let Some(followed) = &mut self.followed else {
            return;
        };
        followed.is_lost |= now != Ok(followed.rings);
        if let Some(Rings { receive, transmit }) = followed.rings {
            log.note(receive.base, receive.bytes() as u64);
            log.note(transmit.base, transmit.bytes() as u64);
            let memory = self.board.memory();
            (0..receive.slots).for_each(|slot| receive.note_filled(&memory, slot, log));
        }
        if let Some(card) = self.card() {
            let counters = card.read_address(regs::COUNTER_DUMP) & !(regs::COUNTER_BYTES - 1);
            log.note(GuestPhys(counters), regs::COUNTER_BYTES);
        }
    }
}
