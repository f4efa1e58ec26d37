//! A mediator for the 82540EM and the 82574L, under the guest's own driver.
//!
//! The card runs on our rings, as our own driver has started it, and takes every frame. The guest's
//! rings, settings and resets exist only here, and each frame is copied from the one ring to the
//! other. So nothing that the guest writes decides what the card sends, or stops it.
//!
//! The interrupts, the PHY's state and the statistics are the card's. No interrupt comes to us, so
//! frames move when the guest reads the causes or writes a tail.

mod access;
mod eeprom;
mod file;
mod offload;
mod receive;
mod sharing;
mod transmit;

use alloc::boxed::Box;
use alloc::vec;

use lostwax_hal::{Clock, GuestMemory, Nic, PciFunction, Pool, Registers, Width};

use super::regs::{self, Control, Interrupts, ReceiveControl, TransmitControl};
use super::settings::{self, Model};
use crate::PciId;
use crate::net::config::ShadowConfig;
use crate::net::ring::frame_bytes;
use crate::net::share::Share;
use crate::net::{CRC_BYTES, Fence, JUMBO_MTU, NicError, STANDARD_MTU};
use crate::register::Block;
use eeprom::Eeprom;
use file::File;
use receive::Receiver;
use transmit::{Step, Transmitter};

/// The cards that can be mediated, for an operator who has another.
pub const MEDIATED: &str = "Intel 82540EM (e1000) and 82574L (e1000e)";

/// The heap that a mediator takes, or that a shared card takes beyond one of our own.
pub const MEDIATOR_HEAP_BYTES: usize = 3328 << 10;

/// How many descriptors and frames one access may take to send. An interrupt brings the next.
const TRANSMIT_STEPS: usize = 512;

pub fn can_mediate(id: PciId) -> bool {
    settings::model_of(id).is_some()
}

/// What a card is mediated for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Fence,
    /// We use it too, as a [`Nic`] with this MTU.
    Share {
        mtu: usize,
    },
}

enum Duty {
    Fence(Fence),
    Share(Share),
}

/// No call blocks while there is a guest, but for [`Nic::stop`].
pub struct Mediator<R, M, C> {
    model: &'static Model,
    card: Block<R>,
    /// The card's own rings.
    nic: Box<dyn Nic>,
    mtu: usize,
    memory: M,
    clock: C,
    duty: Duty,
    config: ShadowConfig<R>,
    may_use_memory: bool,
    file: Block<File>,
    eeprom: Eeprom,
    /// To the guest's last access, if that did not go to the PHY.
    phy_answer: Option<u32>,
    transmitter: Transmitter,
    incoming: Box<[u8]>,
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Mediator<R, M, C> {
    /// Resets the card, whoever was using it. A fence starts closed.
    pub fn take<F: PciFunction<Registers = R>>(
        function: &F,
        id: PciId,
        purpose: Purpose,
        memory: M,
        clock: C,
    ) -> Result<Self, NicError>
    where
        C: Clone + 'static,
    {
        let model = settings::model_of(id).ok_or(NicError::Unsupported("it has no mediator"))?;
        let (mtu, pool) = match purpose {
            Purpose::Fence => (JUMBO_MTU, Pool::Tenant),
            Purpose::Share { mtu } => (mtu, Pool::Management),
        };
        let (card, config) = (
            super::registers(function)?,
            ShadowConfig::take(function.config()),
        );
        let nic = super::e1000::start(function, clock.clone(), mtu.max(STANDARD_MTU), pool)?;
        let file = Block::new(File::like(&card, model));
        let eeprom = Eeprom::copy(&card, model, &clock)?;
        // A guest that took no frames would otherwise have the card hold up its switch.
        card.set(
            regs::CONTROL,
            card.get(regs::CONTROL) - Control::SEND_PAUSES,
        );
        super::negotiate_unless_linked(&card);
        let any = ReceiveControl::ANY_UNICAST | ReceiveControl::ANY_MULTICAST;
        card.set(regs::RECEIVE_CONTROL, card.get(regs::RECEIVE_CONTROL) | any);
        Ok(Self {
            model,
            card,
            mtu,
            memory,
            clock,
            duty: match purpose {
                Purpose::Fence => Duty::Fence(Fence::new(nic.mac())),
                Purpose::Share { .. } => Duty::Share(Share::new(nic.backlog())),
            },
            nic,
            may_use_memory: config.masters_the_bus(),
            config,
            file,
            eeprom,
            phy_answer: None,
            transmitter: Transmitter::new(),
            incoming: vec![0; frame_bytes(mtu) + CRC_BYTES].into(),
        })
    }

    pub fn fence(&mut self) -> Option<&mut Fence> {
        match &mut self.duty {
            Duty::Fence(fence) => Some(fence),
            Duty::Share(_) => None,
        }
    }

    /// Where the guest expects the registers, if it has them turned on. The card's own never move.
    pub fn place(&self) -> Option<u64> {
        self.config.place()
    }

    pub fn guest_reads_config(&self, offset: usize, width: Width) -> u32 {
        self.config.load(offset, width)
    }

    pub fn guest_configures(&mut self, offset: usize, width: Width, value: u32) {
        self.config.store(offset, width, value);
        self.may_use_memory = self.config.masters_the_bus();
    }

    fn raise(&self, causes: Interrupts) {
        self.card.set(regs::INTERRUPT_CAUSE_SET, causes);
    }

    /// Leaves in the card's ring what the guest's has no room for. Says whether the guest got any.
    fn receive_for_guest(&mut self) -> bool {
        self.take_frames(|_, receiver| receiver.is_none_or(Receiver::has_room))
    }

    /// Gives each frame to whom it belongs, while `goes_on`. Says whether the guest got any.
    fn take_frames(&mut self, goes_on: fn(&Duty, Option<&Receiver>) -> bool) -> bool {
        let mut receiver = Receiver::of(&self.file).filter(|_| self.may_use_memory);
        let (room, mut has_stored) = (&mut self.incoming, false);
        let longest = room.len() - CRC_BYTES;
        // The ring holds a few more than its backlog. Any after those came while we were at it.
        for _ in 0..2 * self.nic.backlog() {
            let may_take = goes_on(&self.duty, receiver.as_ref());
            let Some(Some(length)) = may_take.then(|| self.nic.receive(&mut room[..longest]))
            else {
                break;
            };
            let frame = &room[..length];
            let is_wanted = || receiver.as_ref().is_some_and(|it| it.wants(frame));
            let is_guests = match &mut self.duty {
                Duty::Fence(fence) => is_wanted() && fence.lets_in(frame),
                Duty::Share(share) => share.sort(frame) && is_wanted(),
            };
            if let Some(receiver) = receiver.as_mut().filter(|_| is_guests) {
                has_stored |= receiver.store(room, length, &self.memory);
            }
        }
        has_stored
    }

    /// Says whether nothing is left to send. The card interrupts when its ring has room again.
    fn transmit_for_guest(&mut self) -> bool {
        let control = self.file.get(regs::TRANSMIT_CONTROL);
        if !control.contains(TransmitControl::ENABLE) || !self.may_use_memory {
            return true;
        }
        let (mut steps, mut is_done) = (0, false);
        while steps < TRANSMIT_STEPS && self.nic.has_room() {
            let Some(step) = self.transmitter.step(&self.file, &self.memory) else {
                is_done = true;
                break;
            };
            steps += 1;
            let Step::Frame(frame) = step else { continue };
            let may_leave = match &mut self.duty {
                Duty::Fence(fence) => fence.lets_out(frame),
                Duty::Share(share) => {
                    share.guest_sends(frame);
                    true
                }
            };
            if may_leave {
                self.nic.transmit(frame);
            }
        }
        if steps > 0 {
            self.raise(Interrupts::TRANSMITTED);
        }
        is_done
    }
}
