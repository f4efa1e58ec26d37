//! The 82576's PHY, which we share with the card's management firmware.

use lostwax_hal::{Clock, Registers};

use super::regs::{self, DeviceStatus, PhyAccess, Semaphore};
use crate::net::{NicError, wait};
use crate::register::Block;

/// Has a PHY without a link power up and negotiate. A reset of the card does neither.
///
/// A link that is up is left alone, since the BMC may be using it too.
pub fn wake(card: &Block<impl Registers>, clock: &impl Clock) -> Result<(), NicError> {
    let status = card.get(regs::STATUS);
    if status.contains(DeviceStatus::LINK_UP) {
        return Ok(());
    }
    let ours = regs::FIRST_PHY_CLAIM << u32::from(status.contains(DeviceStatus::SECOND_PORT));
    let taken = ours | ours << regs::FIRMWARE_CLAIMS_SHIFT;
    wait(clock, "let go of its PHY", || {
        change_claims(card, |claims| {
            (claims & taken == 0).then_some(claims | ours)
        })
    })?;
    let negotiate = PhyAccess::ENABLE_NEGOTIATION | PhyAccess::RESTART_NEGOTIATION;
    card.set(
        regs::PHY_ACCESS,
        PhyAccess::WRITE | PhyAccess::INTERNAL_PHY | negotiate,
    );
    let written = wait(clock, "reach its PHY", || {
        card.get(regs::PHY_ACCESS).contains(PhyAccess::READY)
    });
    wait(clock, "take its PHY back", || {
        change_claims(card, |claims| Some(claims & !ours))
    })?;
    written
}

/// Says whether it changed them, which it does only while it holds both semaphores.
fn change_claims(card: &Block<impl Registers>, change: impl Fn(u32) -> Option<u32>) -> bool {
    // Reading this bit sets it.
    let semaphore = card.get(regs::SEMAPHORE);
    if semaphore.contains(Semaphore::AMONG_DRIVERS) {
        return false;
    }
    card.set(regs::SEMAPHORE, semaphore | Semaphore::all());
    let held = card
        .get(regs::SEMAPHORE)
        .contains(Semaphore::AGAINST_FIRMWARE);
    let claims = held.then(|| change(card.read(regs::CLAIMS))).flatten();
    if let Some(claims) = claims {
        card.write(regs::CLAIMS, claims);
    }
    card.set(regs::SEMAPHORE, semaphore - Semaphore::all());
    claims.is_some()
}
