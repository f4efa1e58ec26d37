//! Finding, starting and stopping a card.

use lostwax_mediators::net::{self, NicError};
use lostwax_sim::clock::FakeClock;
use lostwax_sim::function::Function;
use lostwax_sim::net::network_id;

use super::*;

#[test]
fn a_card_that_was_never_tried_has_no_driver() {
    for (vendor, device) in [(0x8086, 0x1521), (0x10EC, 0x100E), (0x10EC, 0x8168)] {
        assert!(net::driver_for::<Function, FakeClock>(network_id(vendor, device)).is_none());
    }
}

#[test]
fn reading_the_address_leaves_the_card_alone() {
    for model in Model::ALL {
        let card = model.card();
        assert_eq!((model.driver().mac)(&card.function()), Ok(MAC));
        assert_eq!(card.state().writes.get(), 0, "{model:?}");
    }
}

#[test]
fn start_takes_over_a_running_card_and_turns_its_interrupts_off() {
    for card in Model::ALL.map(Model::card) {
        assert!(card.is_running() && card.may_interrupt());
    }
    on_every_card(|card, nic| {
        assert_eq!(nic.mac(), MAC);
        assert!(!card.may_interrupt());
        assert!(receive_all(nic).is_empty());
        assert!(card.send().is_empty());
    });
}

#[test]
fn an_mtu_that_a_card_cannot_do_is_refused_by_name_with_the_card_untouched() {
    for model in Model::ALL {
        let (card, driver) = (model.card(), model.driver());
        let error = model.start(&*card, driver.max_mtu + 1).err().unwrap();
        assert!(error.to_string().contains(driver.name), "{error}");
        assert_eq!(card.state().writes.get(), 0);
        assert_eq!(driver.max_mtu == 9000, model != Model::Rtl8139);
    }
    let error = Model::Rtl8139.start(&*Model::Rtl8139.card(), 9000).err();
    assert_eq!(
        error.unwrap().to_string(),
        "the management NIC (Realtek RTL8139C+) cannot carry an MTU of 9000; set `mtu` to 4074 or \
         less"
    );
}

#[test]
fn a_card_that_stays_in_reset_is_an_error() {
    for model in Model::ALL {
        let card = model.card();
        card.state().wedged.set(true);
        let error = model.start(&*card, 1500).err();
        assert_eq!(error, Some(NicError::Timeout("come out of reset")));
    }
}

#[test]
fn stop_ends_all_dma_for_good() {
    on_every_card(|card, nic| {
        nic.transmit(&frame(0));
        assert!(card.arrive(&frame(1), false));
        nic.stop();
        assert!(!card.is_running() && !card.may_interrupt());

        let writes = card.state().writes.get();
        nic.transmit(&frame(2));
        nic.stop();
        assert!(receive_all(nic).is_empty());
        assert_eq!(card.state().writes.get(), writes);
    });
}

#[test]
fn a_dropped_driver_leaves_no_dma_into_its_freed_rings() {
    for model in Model::ALL {
        let (card, nic) = started(model, 1500);
        drop(nic);
        assert!(!card.is_running(), "{model:?}");
    }
}

#[test]
fn a_card_whose_last_reset_hangs_is_turned_off_or_keeps_its_buffers() {
    for (model, goes_on) in [
        (Model::E1000, false),
        (Model::Rtl8139, false),
        (Model::Virtio, true),
    ] {
        let (card, nic) = started(model, 1500);
        card.state().wedged.set(true);
        drop(nic);
        // A simulated card panics on a buffer that was freed.
        assert_eq!(card.arrive(&frame(0), false), goes_on);
    }
}
