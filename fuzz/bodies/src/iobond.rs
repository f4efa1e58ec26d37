//! A hostile board on one side of IO-Bond, and a base that gives chains back in any order.

use arbitrary::{Result, Unstructured};
use lostwax_iobond::Bridge;
use lostwax_iobond::data::{self, Bond, Function};
use lostwax_virtq::{Area, Chain, Descriptor, Driver, Layout, Memory, Queue, RING_FEATURES, Rings};

const RAM_BYTES: u32 = 4 << 20;
const SIZE: u16 = 16;

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let area = |bytes| Area::anonymous(bytes).expect("memory");
    let (window, shadow) = (area(data::WINDOW_BYTES), area(data::SHADOW_BYTES));
    let (bond, ram) = (Bond { window, shadow }, area(RAM_BYTES as usize));
    let (memory, function) = (Memory::of(ram.clone()), *input.choose(&Function::ALL)?);
    let rings = Rings::new(&memory, Layout::at(0, SIZE)).expect("they fit");
    let features = *input.choose(&[0, RING_FEATURES])?;
    let mut board = Driver::new(rings.clone(), features);
    let mut bridge = Bridge::start(&bond, function, 0, rings, features);
    let shadow = bond.queue(function, 0);
    let (mut base, mut held) = Queue::with_journal(shadow.rings, 0, shadow.journal);
    while !input.is_empty() {
        match input.int_in_range(0..=4)? {
            0 => board.describe(input.int_in_range(0..=SIZE - 1)?, descriptor(input)?),
            1 => {
                board.offer(input.int_in_range(0..=SIZE)?);
                board.publish();
            }
            2 => ram
                .bytes()
                .store::<u8>(input.int_in_range(0..=Layout::BYTES)?, input.arbitrary()?),
            3 if !held.is_empty() => {
                base.give_back(
                    held.swap_remove(input.choose_index(held.len())?),
                    input.arbitrary()?,
                );
                base.publish_with(|used| data::TAIL.set(&shadow.registers, used));
            }
            _ => {
                bridge.step(&memory);
                let mut chain = Chain::default();
                while base
                    .take(&bond.memory(), &mut chain)
                    .expect("a sound shadow ring")
                {
                    held.push(chain.head);
                }
                assert!(
                    held.len() <= SIZE.into(),
                    "more chains than the board's ring holds"
                );
            }
        }
    }
    Ok(())
}

/// Most are nearly sound.
fn descriptor(input: &mut Unstructured<'_>) -> Result<Descriptor> {
    let mut number = || Ok(input.int_in_range(0..=RAM_BYTES)? >> input.int_in_range(0..=20)?);
    Ok(Descriptor {
        address: number()?.into(),
        length: number()?,
        flags: input.int_in_range(0..=7)?,
        next: input.int_in_range(0..=SIZE)?,
    })
}
