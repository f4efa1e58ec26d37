//! `virtio_vsock_hdr` (virtio 1.2, section 5.10.6), which `virtio-bindings` does not have.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::protocol::GUEST_CID;

pub const HOST_CID: u64 = 2;
pub const HEADER_BYTES: usize = size_of::<Header>();
/// Linux cuts what it sends into packets of this size, and takes none that is longer.
pub const FULL_PAYLOAD_BYTES: usize = 64 << 10;

const STREAM: u16 = 1;

// The flags of a shutdown.
pub const WILL_NOT_RECEIVE: u32 = 1;
pub const WILL_NOT_SEND: u32 = 2;
pub const CLOSED: u32 = WILL_NOT_RECEIVE | WILL_NOT_SEND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Request = 1,
    Response = 2,
    Reset = 3,
    Shutdown = 4,
    Data = 5,
    CreditUpdate = 6,
    CreditRequest = 7,
}

impl Operation {
    pub const ALL: [Self; 7] = [
        Self::Request,
        Self::Response,
        Self::Reset,
        Self::Shutdown,
        Self::Data,
        Self::CreditUpdate,
        Self::CreditRequest,
    ];
}

/// The name of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ports {
    pub guest: u32,
    pub host: u32,
}

impl Ports {
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.guest) << 32 | u64::from(self.host)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            guest: (bits >> 32) as u32,
            host: bits as u32,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub source_cid: U64,
    pub destination_cid: U64,
    pub source_port: U32,
    pub destination_port: U32,
    pub length: U32,
    pub kind: U16,
    pub operation: U16,
    pub flags: U32,
    /// `buf_alloc`: how many bytes the sender of this packet can hold for its reader.
    pub window: U32,
    /// `fwd_cnt`: how many it has passed on so far, modulo 2³².
    pub forwarded: U32,
}

impl Header {
    pub fn to_host(ports: Ports, operation: Operation) -> Self {
        Self {
            source_cid: GUEST_CID.into(),
            destination_cid: HOST_CID.into(),
            source_port: ports.guest.into(),
            destination_port: ports.host.into(),
            kind: STREAM.into(),
            operation: (operation as u16).into(),
            ..Self::default()
        }
    }

    pub fn to_guest(ports: Ports, operation: Operation) -> Self {
        Self::to_host(ports, operation).answer(operation)
    }

    /// A packet that goes back to where this one came from.
    pub fn answer(&self, operation: Operation) -> Self {
        Self {
            source_cid: self.destination_cid,
            destination_cid: self.source_cid,
            source_port: self.destination_port,
            destination_port: self.source_port,
            kind: self.kind,
            operation: (operation as u16).into(),
            ..Self::default()
        }
    }

    pub fn operation(&self) -> Option<Operation> {
        let mut all = Operation::ALL.into_iter();
        all.find(|&it| self.operation == it as u16)
    }

    /// The connection that a guest's packet is for, if it is for a stream to the host.
    pub fn ports(&self) -> Option<Ports> {
        (self.destination_cid == HOST_CID && self.kind == STREAM).then_some(Ports {
            guest: self.source_port.get(),
            host: self.destination_port.get(),
        })
    }
}
