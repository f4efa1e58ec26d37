//! The bounds on connections. One that is there is never displaced.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_STRANGERS: usize = 128;
const MAX_STRANGERS_EACH: usize = 8;
pub const MAX_TRANSFERS: usize = 64;

/// Who holds a slot: the stranger at an address, or with `None` a transfer.
type Holder = Option<IpAddr>;

#[derive(Default)]
pub struct Slots(Arc<Mutex<Vec<Holder>>>);

/// It is given back when it is dropped.
pub struct Slot {
    all: Arc<Mutex<Vec<Holder>>>,
    holder: Holder,
}

fn count(all: &[Holder], holder: Holder) -> usize {
    all.iter().filter(|&&it| it == holder).count()
}

fn release(all: &mut Vec<Holder>, holder: Holder) {
    if let Some(at) = all.iter().position(|&it| it == holder) {
        all.swap_remove(at);
    }
}

impl Slots {
    pub fn for_stranger(&self, from: IpAddr) -> Option<Slot> {
        let (mut all, holder) = (self.0.lock(), Some(from));
        let has_room = all.len() - count(&all, None) < MAX_STRANGERS
            && count(&all, holder) < MAX_STRANGERS_EACH;
        has_room.then(|| {
            all.push(holder);
            let all = self.0.clone();
            Slot { all, holder }
        })
    }
}

impl Slot {
    /// Makes it a transfer's, if there is room for another.
    pub fn promote(&mut self) -> bool {
        let mut all = self.all.lock();
        let has_room = count(&all, None) < MAX_TRANSFERS;
        if has_room {
            release(&mut all, self.holder.take());
            all.push(None);
        }
        has_room
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        release(&mut self.all.lock(), self.holder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_keep_out_another_and_a_transfer_frees_its_strangers_slot() {
        let (slots, [one, other]) = (Slots::default(), [1, 2].map(|it| [10, 0, 0, it].into()));
        let mut held = Vec::from_iter(std::iter::from_fn(|| slots.for_stranger(one)));
        assert_eq!(held.len(), MAX_STRANGERS_EACH);
        assert!(slots.for_stranger(other).is_some());

        assert!(held[0].promote());
        held.push(slots.for_stranger(one).unwrap());
        assert!(slots.for_stranger(one).is_none());
        drop(held);
        assert!(slots.0.lock().is_empty());
    }
}
