//! Our own use of a shared card, and handing it back.

use lostwax_hal::{Clock, GroupAddresses, GuestMemory, Nic, Registers};

use super::{Duty, Mediator};
use crate::net::intel::regs::{self, Interrupts};
use crate::net::intel::snapshot::Snapshot;
use crate::net::intel::{has_link, settle};
use crate::net::share::Share;
use crate::net::tenant::SEND;

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Mediator<R, M, C> {
    /// Whether the guest would notice nothing if it got the card now.
    pub fn is_quiet(&self) -> bool {
        !self.eeprom.is_in_use()
    }

    fn share(&mut self) -> Option<&mut Share> {
        match &mut self.duty {
            Duty::Share(share) => Some(share),
            Duty::Fence(_) => None,
        }
    }
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Nic for Mediator<R, M, C> {
    fn mac(&self) -> [u8; 6] {
        self.nic.mac()
    }

    fn mtu(&self) -> usize {
        self.mtu
    }

    fn backlog(&self) -> usize {
        self.nic.backlog()
    }

    fn transmit(&mut self, frame: &[u8]) {
        if let Some(share) = self.share() {
            share.we_send(frame);
            self.nic.transmit(frame);
        }
    }

    fn has_room(&mut self) -> bool {
        self.nic.has_room()
    }

    /// A guest that takes no frames loses those that are ahead of ours.
    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        if self.take_frames(|duty, _| matches!(duty, Duty::Share(share) if !share.has_frame())) {
            self.raise(Interrupts::RECEIVED);
        }
        let frame = self.share()?.take_frame()?;
        into.get_mut(..frame.len())?.copy_from_slice(&frame);
        Some(frame.len())
    }

    fn accept_groups(&mut self, addresses: Option<GroupAddresses>) {
        if let Some(share) = self.share() {
            share.groups = addresses;
        }
    }

    /// Gives the card the guest's own rings and settings, after which the guest must reach it
    /// directly. The frames that come during its reset are lost.
    fn stop(&mut self) {
        let deadline = self.clock.now() + SEND;
        while !self.transmit_for_guest() && self.clock.now() < deadline {}
        // The guest has been told that what is in our ring was sent.
        settle(&self.clock);
        self.receive_for_guest();
        let snapshot = Snapshot {
            interrupt_mask: self.card.read(regs::INTERRUPT_MASK_SET),
            interrupt_causes: self.card.read(regs::INTERRUPT_CAUSES),
            phy_access: (self.phy_answer).unwrap_or_else(|| self.card.read(regs::PHY_ACCESS)),
            has_link: has_link(&self.card),
            ..Snapshot::read(&self.file, self.model)
        };
        self.nic.stop();
        snapshot.write(&self.card, self.model, || false);
        self.config.hand_back();
    }
}
