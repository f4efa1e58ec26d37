//! The arithmetic into which a compiler folds a register's read, or its read and write.

use iced_x86::Mnemonic;
use x86_64::registers::rflags::RFlags;

use crate::operand::mask;

#[derive(Clone, Copy)]
pub struct Operation(Mnemonic);

impl Operation {
    pub fn of(mnemonic: Mnemonic) -> Option<Self> {
        use Mnemonic::*;
        let known = [
            Add, And, Bt, Btc, Btr, Bts, Cmp, Dec, Inc, Neg, Not, Or, Sub, Test, Xor,
        ];
        known.contains(&mnemonic).then_some(Self(mnemonic))
    }

    /// Sets the flags, and returns the first operand's new value if it gets one.
    pub fn apply(self, first: u64, second: u64, width: u8, flags: &mut RFlags) -> Option<u64> {
        use Mnemonic::*;
        let (first, second) = (first & mask(width), second & mask(width));
        let bit = 1 << (second % (8 * u64::from(width)));
        let carry = flags.contains(RFlags::CARRY_FLAG);
        let result = match self.0 {
            Add => sum(first, second, false, width, flags),
            Sub | Cmp => sum(first, second, true, width, flags),
            Inc | Dec => sum(first, 1, self.0 == Dec, width, flags),
            Neg => sum(0, first, true, width, flags),
            // Adding nothing sets the flags as logic does.
            And | Test => sum(first & second, 0, false, width, flags),
            Or => sum(first | second, 0, false, width, flags),
            Xor => sum(first ^ second, 0, false, width, flags),
            Not => !first & mask(width),
            Bts => first | bit,
            Btr => first & !bit,
            _ => first ^ bit,
        };
        match self.0 {
            Inc | Dec => flags.set(RFlags::CARRY_FLAG, carry),
            Bt | Btc | Btr | Bts => flags.set(RFlags::CARRY_FLAG, first & bit != 0),
            _ => {}
        }
        (!matches!(self.0, Cmp | Test | Bt)).then_some(result)
    }
}

fn sum(a: u64, b: u64, subtract: bool, width: u8, flags: &mut RFlags) -> u64 {
    let sign = |value: u64| value >> (8 * width - 1) & 1 == 1;
    let result = mask(width)
        & if subtract {
            a.wrapping_sub(b)
        } else {
            a.wrapping_add(b)
        };
    flags.set(
        RFlags::CARRY_FLAG,
        if subtract { a < b } else { result < a },
    );
    flags.set(
        RFlags::OVERFLOW_FLAG,
        sign(a ^ b) == subtract && sign(a ^ result),
    );
    flags.set(RFlags::AUXILIARY_CARRY_FLAG, (a ^ b ^ result) & 0x10 != 0);
    flags.set(RFlags::SIGN_FLAG, sign(result));
    flags.set(RFlags::ZERO_FLAG, result == 0);
    flags.set(
        RFlags::PARITY_FLAG,
        (result as u8).count_ones().is_multiple_of(2),
    );
    result
}
