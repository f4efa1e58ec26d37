//! A reply, which holds a lease on any memory past a connection's own allowance.

use std::sync::Arc;

use lostwax_module::{Budget, Lease};

use crate::protocol::{ENOUGH_REPLY_BYTES, MOST_KEY_BYTES, MOST_VALUE_BYTES, Refusal};

/// What a connection may use for a request, and for a reply, without a lease.
pub const ALLOWANCE: usize = 256 << 10;

/// The last entry of a scan can have a key, a value that is a key, and a row.
const LONGEST: usize = ENOUGH_REPLY_BYTES + MOST_VALUE_BYTES + 3 * MOST_KEY_BYTES;
const OK: u8 = 0;
const LENGTH_BYTES: usize = 4;

/// The budget has nothing to spare.
pub struct Starved;

pub struct Reply {
    bytes: Vec<u8>,
    budget: Arc<Budget>,
    leases: Vec<Lease>,
    room: usize,
}

impl Reply {
    pub fn ok(budget: &Arc<Budget>) -> Self {
        Self {
            bytes: vec![0, 0, 0, 0, OK],
            budget: budget.clone(),
            leases: Vec::new(),
            room: ALLOWANCE,
        }
    }

    /// Waits until there is room for any reply, so this one never starves.
    pub fn ok_with_room(budget: &Arc<Budget>) -> Self {
        Self {
            leases: vec![budget.lease(LONGEST)],
            room: LONGEST,
            ..Self::ok(budget)
        }
    }

    pub fn refusing(budget: &Arc<Budget>, refusal: Refusal) -> Self {
        let mut reply = Self::ok(budget);
        reply.bytes[LENGTH_BYTES] = refusal.status();
        let text = match refusal {
            Refusal::Exists(index) => return reply.with(index.to_le_bytes()),
            Refusal::Full | Refusal::Superseded | Refusal::Busy => return reply,
            Refusal::Invalid(invalid) => invalid.to_string(),
            Refusal::Stale => "the lane has seen a higher serial".into(),
        };
        reply.with((text.len() as u32).to_le_bytes()).with(text)
    }

    /// For the few fields that every reply has room for.
    pub fn with(mut self, field: impl AsRef<[u8]>) -> Self {
        self.bytes.extend_from_slice(field.as_ref());
        self
    }

    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    /// Makes room for so many bytes, which the caller then appends.
    pub fn room_for(&mut self, more: usize) -> Result<&mut Vec<u8>, Starved> {
        let needed = self.bytes.len() + more;
        if needed > self.room {
            let room = needed.max(self.room + self.room.min(ENOUGH_REPLY_BYTES));
            let lease = self.budget.try_lease(room - self.room);
            self.leases.push(lease.ok_or(Starved)?);
            self.room = room;
        }
        if needed > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity()).clamp(needed, self.room);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        Ok(&mut self.bytes)
    }

    pub fn put(&mut self, field: impl AsRef<[u8]>) -> Result<(), Starved> {
        let field = field.as_ref();
        self.room_for(field.len())?.extend_from_slice(field);
        Ok(())
    }

    /// Fills in what was not known when it was put, at this offset from the first field.
    pub fn amend(&mut self, offset: usize, field: &[u8]) {
        self.bytes[LENGTH_BYTES + 1 + offset..][..field.len()].copy_from_slice(field);
    }

    pub fn finish(&mut self) -> &[u8] {
        let length = (self.bytes.len() - LENGTH_BYTES) as u32;
        self.bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        &self.bytes
    }
}
