//! The NICs that are mediated: a fenced instance's, or the one that we share with the guest.
//!
//! Each has a lock of its own, so that the guest's frames never wait for the disk. It comes after the
//! runtime's and the residence's, and before that of the configuration ports.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use lostwax_hal::{GroupAddresses, GuestPhys, HostPhys, Nic, PAGE_BYTES, Registers, Width};
use lostwax_mediators::net::{self, Fence};
use lostwax_stream::Service;
use lostwax_udp::Udp;
use lostwax_wire::Drops;
use lostwax_x86::pci::Space;
use spin::Once;
use spin::mutex::SpinMutex;

use crate::crash;
use crate::machine::clock::Tsc;
use crate::machine::config::PciAddress;
use crate::machine::device::Block;
use crate::machine::memory::{AddressSpace, Ram};
use crate::platform::Platform;
use crate::residence::watch;
use crate::traps::Permit;

pub type Mediator = net::Mediator<Block, Ram, Tsc>;

static CARDS: Once<Vec<Card>> = Once::new();

pub struct Card {
    pub address: PciAddress,
    /// The pages at which the card really answers, its registers first.
    pub windows: Vec<Range<u64>>,
    /// Where its configuration is in memory, if anywhere.
    pub config_page: Option<Range<u64>>,
    /// Where the guest has the registers, or 0.
    place: AtomicU64,
    /// `None` once the guest has the card to itself.
    mediator: SpinMutex<Option<Mediator>>,
}

// SAFETY: a mediator holds only heap memory and device registers, which any CPU may use, and shares
// none of them with anything outside its lock.
unsafe impl Sync for Card {}
// SAFETY: as above.
unsafe impl Send for Card {}

/// Once, before the guest runs.
pub fn install(cards: Vec<Card>) {
    CARDS.call_once(|| cards);
}

pub fn cards() -> &'static [Card] {
    CARDS.get().map_or(&[], Vec::as_slice)
}

pub fn of_function(address: PciAddress) -> Option<&'static Card> {
    cards().iter().find(|card| card.address == address)
}

/// The one whose registers the guest has put there.
pub fn placed_at(address: u64) -> Option<&'static Card> {
    cards().iter().find(|card| card.place().contains(&address))
}

/// Whether this is a moment at which to hand a shared card back.
pub fn are_quiet() -> bool {
    (cards().iter()).all(|card| card.with(|it| it.is_quiet()).unwrap_or(true))
}

/// Puts the service's new rules in force, and gives it the counts to report.
pub fn keep_fence(service: &mut Service<Udp>) {
    // A destination talks to the service before it has taken its NICs. The rules wait till then.
    let Some(cards) = CARDS.get() else {
        return;
    };
    let edition = service.take_rules();
    let Some(status) = service.fence_status() else {
        return;
    };
    let each_fence = |visit: &mut dyn FnMut(&mut Fence)| {
        for card in cards {
            card.with(|mediator| mediator.fence().map(&mut *visit));
        }
    };
    if let Some(edition) = edition {
        let rules = Arc::new(edition.rules);
        each_fence(&mut |fence| fence.enforce(rules.clone()));
        status.epoch = edition.epoch;
    }
    status.drops = Drops::default();
    each_fence(&mut |fence| fence.add_drops_to(&mut status.drops));
}

impl Card {
    pub fn new(
        address: PciAddress,
        windows: Vec<Range<u64>>,
        config_page: Option<Range<u64>>,
        mediator: Mediator,
    ) -> Self {
        Self {
            address,
            windows,
            config_page,
            place: mediator.place().unwrap_or(0).into(),
            mediator: Some(mediator).into(),
        }
    }

    /// All that is trapped wherever the guest puts the registers.
    pub fn pages(&self) -> impl Iterator<Item = Range<u64>> {
        self.windows.iter().chain(&self.config_page).cloned()
    }

    /// Empty while the guest has the registers off.
    pub fn place(&self) -> Range<u64> {
        self.registers_at(self.place.load(SeqCst))
    }

    /// Yields `None` once the guest has the card to itself.
    pub fn with<T>(&self, access: impl FnOnce(&mut Mediator) -> T) -> Option<T> {
        crash::lock(&self.mediator).as_mut().map(access)
    }

    /// Carries out a guest's write to the configuration. Only a trap moves with a BAR.
    pub fn configure(&self, offset: usize, width: Width, value: u32) -> Option<()> {
        self.with(|mediator| {
            mediator.guest_configures(offset, width, value);
            self.move_to(mediator.place().unwrap_or(0));
        })
    }

    fn registers_at(&self, start: u64) -> Range<u64> {
        match (start, &self.windows[0]) {
            (0, _) => 0..0,
            (_, real) => start..start + (real.end - real.start),
        }
    }

    fn move_to(&self, start: u64) {
        let before = self.registers_at(self.place.swap(start, SeqCst));
        if before.start == start {
            return;
        }
        let Platform { traps, cpus, .. } = Platform::get();
        let set = |pages: Range<u64>, permit| {
            let unclaimed = pages.step_by(PAGE_BYTES).filter(|&page| is_unclaimed(page));
            unclaimed.for_each(|page| traps.set_page(GuestPhys(page), HostPhys(page), permit));
        };
        // It may have been left without a trap for want of tables, and removing one takes as many.
        if traps.has_room(before.clone()) {
            set(before, Permit::Everything);
        }
        let place = self.place();
        if start != 0 && AddressSpace::is_free(place.clone()) && traps.has_room(place.clone()) {
            set(place, Permit::Nothing);
            cpus.flush_tlbs();
        }
    }

    /// The traps go while the lock is held, so an access that has waited for it is simply repeated.
    fn hand_back(&self) {
        let mut slot = self.mediator.lock();
        let Some(mut mediator) = slot.take() else {
            return;
        };
        mediator.stop();
        if let Some(Platform { traps, .. }) = Platform::try_get() {
            self.move_to(0);
            for page in self.pages().flat_map(|pages| pages.step_by(PAGE_BYTES)) {
                traps.set_page(GuestPhys(page), HostPhys(page), Permit::Everything);
            }
        }
    }
}

/// Whether nothing else decides what the guest may do with a page.
fn is_unclaimed(page: u64) -> bool {
    let range = page..page + PAGE_BYTES as u64;
    AddressSpace::is_free(range.clone())
        && !Platform::get().controller.traps(Space::Memory, range)
        && watch::watcher_of(GuestPhys(page)).is_none()
}

/// A card as the guest sees it. The modules that move it go this way too, and so move the shadow.
#[derive(Clone, Copy)]
pub enum View {
    Registers(&'static Card),
    Config(&'static Card),
}

impl Registers for View {
    fn load(&self, offset: usize, width: Width) -> u32 {
        match self {
            Self::Registers(card) => {
                (card.with(|it| it.guest_read(offset, width))).unwrap_or(width.mask())
            }
            Self::Config(card) => (card.with(|it| it.guest_reads_config(offset, width)))
                .unwrap_or_else(|| card.address.load(offset, width)),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        match self {
            Self::Registers(card) => _ = card.with(|it| it.guest_write(offset, width, value)),
            Self::Config(card) => (card.configure(offset, width, value))
                .unwrap_or_else(|| card.address.store(offset, width, value)),
        }
    }
}

/// Our own way to a shared card.
pub struct Shared(pub &'static Card);

impl Shared {
    /// It does not heed a panic, whose report goes this way.
    fn with<T: Default>(&self, access: impl FnOnce(&mut Mediator) -> T) -> T {
        let mut slot = self.0.mediator.lock();
        slot.as_mut().map(access).unwrap_or_default()
    }
}

impl Nic for Shared {
    fn mac(&self) -> [u8; 6] {
        self.with(|it| it.mac())
    }

    fn mtu(&self) -> usize {
        self.with(|it| it.mtu())
    }

    fn backlog(&self) -> usize {
        self.with(|it| it.backlog())
    }

    fn transmit(&mut self, frame: &[u8]) {
        self.with(|it| it.transmit(frame));
    }

    fn has_room(&mut self) -> bool {
        self.with(Nic::has_room)
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        self.with(|it| it.receive(into))
    }

    fn accept_groups(&mut self, addresses: Option<GroupAddresses>) {
        self.with(|it| it.accept_groups(addresses));
    }

    fn stop(&mut self) {
        self.0.hand_back();
    }
}
