//! IEEE 802.1Q tags, which sit between a frame's addresses and its type.

const ADDRESS_BYTES: usize = 12;
const TAG_PROTOCOL: [u8; 2] = [0x81, 0x00];

/// The rest of the tag is the frame's priority.
const ID_MASK: u16 = 0x0FFF;

/// The id of a tag that gives only a priority, to a frame of the untagged network.
const NO_ID: u16 = 0;

/// A VLAN's id, or none for the untagged network.
#[derive(Clone, Copy)]
pub(crate) struct Vlan(pub Option<u16>);

impl Vlan {
    pub const TAG_BYTES: usize = 4;

    /// Takes a frame that has room for a tag in front of it, and returns what to send.
    pub fn tag(self, room: &mut [u8]) -> &[u8] {
        let Some(id) = self.0 else {
            return &room[Self::TAG_BYTES..];
        };
        room.copy_within(Self::TAG_BYTES..Self::TAG_BYTES + ADDRESS_BYTES, 0);
        let tag = [TAG_PROTOCOL, id.to_be_bytes()];
        room[ADDRESS_BYTES..][..Self::TAG_BYTES].copy_from_slice(tag.as_flattened());
        room
    }

    /// The frame without its tag, if it is of this network.
    pub fn untag(self, frame: &mut [u8]) -> Option<&[u8]> {
        let [a, b, high, low] = *frame.get(ADDRESS_BYTES..)?.first_chunk()?;
        if [a, b] != TAG_PROTOCOL {
            return self.0.is_none().then_some(frame);
        }
        frame.copy_within(..ADDRESS_BYTES, Self::TAG_BYTES);
        let id = u16::from_be_bytes([high, low]) & ID_MASK;
        (id == self.0.unwrap_or(NO_ID)).then(|| &frame[Self::TAG_BYTES..])
    }
}
