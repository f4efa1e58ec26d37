//! A boot for sending the disk of an instance that is powered off to the image service.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Clock, DmaLog, GuestPhys, NotGuestMemory, Part};
use lostwax_migrate::{Offer, Sender, Source, Want};
use lostwax_wire::Errand;

use super::devices;
use super::error::BootError;
use super::site::Site;
use crate::crash::Lifeline;
use crate::machine::clock::Tsc;
use crate::machine::random;
use crate::transfer::{self, End};

struct NoGuest;

pub fn run(errand: &Errand, site: Site, service: &mut Lifeline) -> Result<(), BootError> {
    let mut disks = devices::take_disks(site.functions)?;
    let mut disk = devices::pick(&mut disks, 0);
    let offer = Offer {
        disk: disk.identity,
        instance: None,
    };
    let nonce = random::bytes().ok_or(BootError::Unsupported(random::LACKING))?;
    let mut sender = Sender::new(errand, &offer, nonce);
    let mut unseen = devices::unmediated(site.functions).filter(|it| !site.is_unwanted(it));
    let left_behind = match (disk.neighbours.first(), unseen.next()) {
        (Some((_, other)), _) => Some(format!(
            "the node has a second disk, {other}, and one would be left behind"
        )),
        (None, Some(other)) => Some(format!(
            "any data disk on the controller {} at {} would be left behind; hide it if it has none",
            other.id, other.address
        )),
        (None, None) => None,
    };
    match left_behind {
        Some(reason) => sender.refuse(Tsc.now(), reason),
        None => transfer::open(service, errand.role),
    }
    log::info!("sending the disk for the transfer {}", errand.transfer);
    let mut end = End {
        service,
        disk: &mut *disk.mediator,
        role: NoGuest,
    };
    while !sender.is_done() {
        if sender.poll(&mut end) == Want::Halt {
            sender.halted(&mut end);
        }
    }
    log::info!("this node may be powered off");
    Ok(())
}

impl Source for End<'_, NoGuest> {
    fn read(&self, _: GuestPhys, _: &mut [u8]) -> Result<(), NotGuestMemory> {
        Err(NotGuestMemory)
    }

    fn is_drained(&mut self) -> bool {
        true
    }

    fn arm(&mut self) -> Result<Result<(), &'static str>, String> {
        Ok(Ok(()))
    }

    fn harvest(&mut self, _: &mut dyn DmaLog) -> Result<(), String> {
        Ok(())
    }

    fn is_quiet(&mut self) -> Result<(), &'static str> {
        Ok(())
    }

    fn save(&mut self, _: &mut dyn DmaLog) -> Result<Vec<Part>, String> {
        Ok(Vec::new())
    }

    fn revive(&mut self, _: &[Part]) {}
}
