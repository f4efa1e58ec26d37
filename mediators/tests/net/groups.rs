//! Multicast filters.

use super::*;

const ALL_HOSTS: [u8; 6] = [1, 0, 0x5E, 0, 0, 1];
const GROUPS: [[u8; 6]; 2] = [[1, 0, 0x5E, 0x4C, 0x57, 1], [1, 0, 0x5E, 0x4C, 0x57, 2]];

/// Whether a frame for each of the groups, for all hosts and for the card itself gets through.
fn heard(card: &dyn Card, nic: &mut dyn Nic) -> [bool; 4] {
    [GROUPS[0], GROUPS[1], ALL_HOSTS, MAC].map(|address| {
        let frame = [&address, &frame(0)[6..]].concat();
        card.arrive(&frame, false);
        receive_all(nic) == [frame]
    })
}

#[test]
fn a_card_takes_the_groups_that_it_was_last_given_and_if_it_can_filter_no_others() {
    for model in Model::ALL {
        let (card, mut nic) = started(model, 1500);
        let stray = matches!(model, Model::Virtio | Model::TransitionalVirtio);
        let none = [stray, stray, stray, true];
        assert_eq!(heard(&*card, &mut *nic), none, "{model:?}");
        for (groups, expected) in [
            (Some([GROUPS[0], ALL_HOSTS]), [true, stray, true, true]),
            (Some([GROUPS[1], ALL_HOSTS]), [stray, true, true, true]),
            (None, none),
        ] {
            nic.accept_groups(groups);
            assert_eq!(heard(&*card, &mut *nic), expected, "{model:?}");
        }
    }
}

#[test]
fn a_stopped_card_is_not_touched_for_a_group() {
    on_every_card(|card, nic| {
        nic.stop();
        let writes = card.state().writes.get();
        nic.accept_groups(Some([GROUPS[0], ALL_HOSTS]));
        assert_eq!(card.state().writes.get(), writes);
    });
}
