//! Moves the guest's 82540EM or 82574L, whose registers tell all that matters.
//!
//! The PHY stays as the destination negotiated it. The statistics start again, which a driver cannot
//! tell from its having read them.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem::offset_of;

use lostwax_hal::{Board, DmaLog, GuestMemory, GuestPhys};

use super::posted::Posted;
use super::regs::{
    self, Control, Descriptor, EepromControl, ReceiveControl, ReceiveQueues, Status,
    TransmitControl,
};
use super::ring::{self, MAX_SLOTS, Ring};
use super::settings::Model;
use super::snapshot::Snapshot;
use super::{has_link, negotiate_unless_linked};
use crate::net::mac_in;
use crate::net::tenant::{Borrowed, DRAIN, Mapped, REARRANGED, SEND};
use crate::register::Block;
use crate::state::{Device, Function, Module, Refusal, Shadows, pause, within};

const REGISTER_BYTES: u64 = 128 << 10;

struct Card<B: Board> {
    board: B,
    function: Function,
    model: &'static Model,
    is_logging: bool,
    posted: Option<Posted<B::Registers, B::Memory>>,
}

pub fn module<B: Board>(board: &B, function: &Function, model: &'static Model) -> Box<dyn Module> {
    Box::new(Card {
        board: board.clone(),
        function: *function,
        model,
        is_logging: false,
        posted: None,
    })
}

impl<B: Board> Card<B> {
    fn mapped(&self) -> Option<Mapped<B::Registers>> {
        Mapped::find(&self.board, &self.function, 0, REGISTER_BYTES)
    }

    fn card(&self) -> Option<Block<B::Registers>> {
        self.mapped().map(|mapped| mapped.card)
    }

    /// Starts the transmitter by way of a few announcements, if it can.
    fn announce(&self, card: &Block<B::Registers>, state: &Snapshot) -> Option<()> {
        let control = TransmitControl::from_bits_retain(state.transmit_control);
        if !control.contains(TransmitControl::ENABLE) || !has_link(card) {
            return None;
        }
        let (ring, memory) = (&state.transmit, self.board.memory());
        let mut borrowed = Borrowed::new(memory.clone());
        let mac = mac_in(card.read_address(regs::RECEIVE_ADDRESS));
        let first = ring.stage(mac, &mut borrowed)?;
        let last = ring.slot(ring.between(first, ring.tail).last()?);
        let registers = ring::registers(card, regs::TRANSMIT_RING);
        ring.empty_at(first).write(&registers);
        card.set(regs::TRANSMIT_CONTROL, control);
        registers.write(regs::RING_TAIL, ring.tail.into());
        let status = last.plus(offset_of!(Descriptor, status) as u64);
        let is_sent = || {
            memory
                .load(status)
                .is_ok_and(|it: u8| it & Status::DONE.bits() != 0)
        };
        if !within(&self.board.clock(), SEND, is_sent) {
            card.set(regs::TRANSMIT_CONTROL, TransmitControl::empty());
            pause(&self.board.clock(), DRAIN);
            return None;
        }
        Some(())
    }
}

impl<B: Board> Device for Card<B> {
    /// None for a card that is asleep.
    type State = Option<Snapshot>;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        self.function.name(self.model.name)
    }

    fn admit(&self) -> Result<(), Refusal> {
        let Some(card) = self.card() else {
            return Ok(());
        };
        let has_second_queue = || {
            card.get(regs::RECEIVE_QUEUES)
                .intersects(ReceiveQueues::SEVERAL)
                || card.read(regs::SECOND_TRANSMIT_RING_BYTES) != 0
        };
        if self.model.is_express && has_second_queue() {
            return Err("its driver has turned on a second queue");
        }
        let slots = |base| Ring::read(&ring::registers(&card, base)).slots();
        if slots(regs::RECEIVE_RING).max(slots(regs::TRANSMIT_RING)) > MAX_SLOTS {
            return Err("its driver has given it a ring of more than 8192 descriptors");
        }
        Ok(())
    }

    fn prepare(&mut self) {
        crate::pci::turn_on(&self.board.config(self.function.address));
        let Some(card) = self.card() else { return };
        if let Err(error) = super::reset(&card, &self.board.clock()) {
            log::warn!("{}: {error}", self.name());
        }
        card.set(
            regs::CONTROL,
            card.get(regs::CONTROL) | Control::SET_LINK_UP,
        );
        negotiate_unless_linked(&card);
    }

    fn is_quiet(&self) -> bool {
        self.card().is_none_or(|card| {
            let ring = Ring::read(&ring::registers(&card, regs::TRANSMIT_RING));
            let control = card.get(regs::TRANSMIT_CONTROL);
            let can_send = control.contains(TransmitControl::ENABLE) && has_link(&card);
            let eeprom = card.get(regs::EEPROM_CONTROL);
            (ring.head == ring.tail || !can_send) && !eeprom.contains(EepromControl::REQUESTED)
        })
    }

    fn save(&mut self, _: &Shadows, log: &mut dyn DmaLog) -> Result<Self::State, Refusal> {
        Device::admit(self)?;
        let mapped = self.mapped();
        let has_followed = match (&self.posted, &mapped) {
            (Some(posted), Some(mapped)) => posted.has_followed(mapped.start),
            (posted, mapped) => posted.is_none() && mapped.is_none(),
        };
        if self.is_logging && !has_followed {
            return Err(REARRANGED);
        }
        let Some(Mapped { card, .. }) = mapped else {
            return Ok(None);
        };
        let receive_control = card.get(regs::RECEIVE_CONTROL);
        card.set(
            regs::RECEIVE_CONTROL,
            receive_control - ReceiveControl::ENABLE,
        );
        pause(&self.board.clock(), DRAIN);
        let transmit_control = card.get(regs::TRANSMIT_CONTROL);
        card.set(
            regs::TRANSMIT_CONTROL,
            transmit_control - TransmitControl::ENABLE,
        );
        let interrupt_mask = card.read(regs::INTERRUPT_MASK_SET);
        card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
        Device::collect(self, log);
        Ok(Some(Snapshot {
            receive_control: receive_control.bits(),
            transmit_control: transmit_control.bits(),
            interrupt_mask,
            ..Snapshot::read(&card, self.model)
        }))
    }

    fn resume(&mut self, state: &Self::State) {
        if let (Some(card), Some(state)) = (self.card(), state) {
            card.write(regs::TRANSMIT_CONTROL, state.transmit_control);
            state.go(&card, self.model);
        }
    }

    fn is_sound(&self, state: &Self::State) -> bool {
        let count = self.model.settings().count();
        state.as_ref().is_none_or(|it| it.settings.len() == count)
    }

    fn restore(&mut self, state: &Self::State, _: &mut Shadows) -> Result<(), Refusal> {
        let Some(state) = state else { return Ok(()) };
        let card = self.card().ok_or("its registers cannot be reached")?;
        state.write(&card, self.model, || self.announce(&card, state).is_some());
        Ok(())
    }

    fn begin_logging(&mut self) -> Vec<GuestPhys> {
        self.is_logging = true;
        self.posted = self.mapped().map(|it| Posted::new(it, self.board.memory()));
        self.posted.iter().map(Posted::page).collect()
    }

    fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        value: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), Refusal> {
        let posted = self.posted.as_mut();
        posted.map_or(Ok(()), |it| it.before_write(at, bytes, value, log))
    }

    fn collect(&mut self, log: &mut dyn DmaLog) {
        if let Some(posted) = &self.posted {
            posted.collect(log);
        }
    }
}
