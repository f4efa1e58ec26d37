//! Telling the instance's UEFI variables from the machine's.
//!
//! A variable moves if the OS has written it, or if it was not there when the instance came. Those
//! of UEFI's own namespace, such as boot entries, and signed ones, such as Secure Boot's, never do.

use alloc::vec::Vec;

use crate::Variable;

const NON_VOLATILE: u32 = 1 << 0;
const HARDWARE_ERROR: u32 = 1 << 3;
const AUTHENTICATED: u32 = 1 << 4 | 1 << 5 | 1 << 7;
const APPEND: u32 = 1 << 6;
/// 8be4df61-93ca-11d2-aa0d-00e098032b8c (UEFI 2.10, 3.3).
const GLOBAL: [u8; 16] = *b"\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c";

/// The most that an instance's variables may take, with their names.
pub const MAX_VARIABLE_BYTES: usize = 96 << 10;

impl Variable {
    /// Stands for its vendor and name in a list of the machine's variables. It is FNV-1a.
    pub fn fingerprint(&self) -> u32 {
        let name = self.name.iter().flat_map(|unit| unit.to_le_bytes());
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        self.vendor.into_iter().chain(name).fold(0x811C_9DC5, mix)
    }

    pub fn can_move(&self) -> bool {
        let kind = self.attributes & (NON_VOLATILE | HARDWARE_ERROR | AUTHENTICATED);
        kind == NON_VOLATILE && self.vendor != GLOBAL
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.name.len() + self.data.len()
    }
}

/// The instance's variables, as they are now.
#[derive(Default)]
pub struct Variables {
    machines: Vec<u32>,
    list: Vec<Variable>,
    has_overflowed: bool,
    /// Counts the changes.
    pub generation: u64,
}

impl Variables {
    /// Takes the fingerprints of the machine's own.
    pub fn new(machines: Vec<u32>) -> Self {
        Self {
            machines,
            ..Self::default()
        }
    }

    /// `None` if there were too many to keep.
    pub fn list(&self) -> Option<&[Variable]> {
        (!self.has_overflowed).then_some(&self.list)
    }

    /// Follows a `SetVariable` that has succeeded.
    pub fn set(&mut self, mut new: Variable, by_os: bool) {
        let appends = new.attributes & APPEND != 0;
        let is_same = |old: &Variable| (old.vendor, &old.name) == (new.vendor, &new.name);
        let old = self
            .list
            .iter()
            .position(is_same)
            .map(|at| self.list.remove(at));
        self.generation += u64::from(old.is_some());
        let is_ours = old.is_some() || (by_os && !appends);
        if !new.can_move() || !is_ours && self.machines.contains(&new.fingerprint()) {
            return;
        }
        if appends {
            new.attributes &= !APPEND;
            new.data
                .splice(..0, old.map(|old| old.data).unwrap_or_default());
        }
        if !new.data.is_empty() {
            self.generation += 1;
            let bytes: usize = self.list.iter().chain([&new]).map(Variable::bytes).sum();
            match bytes <= MAX_VARIABLE_BYTES {
                true => self.list.push(new),
                false => self.has_overflowed = true,
            }
        }
    }
}
