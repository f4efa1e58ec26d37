use lostwax_virtq::*;
use proptest::prelude::*;

const SIZE: u16 = 8;
const RAM: usize = 0x10000;
const DATA: u64 = 0x8000;

fn machine(features: u64) -> (Memory, Rings, Driver) {
    let memory = Memory::of(Area::anonymous(RAM).unwrap());
    let rings = Rings::new(&memory, Layout::at(0, SIZE)).unwrap();
    (memory, rings.clone(), Driver::new(rings, features))
}

fn descriptor(address: u64, length: u32, flags: u16, next: u16) -> Descriptor {
    Descriptor {
        address,
        length,
        flags,
        next,
    }
}

fn offer(driver: &mut Driver, head: u16) -> Option<bool> {
    driver.describe(head, descriptor(DATA, 1, 0, 0));
    driver.offer(head);
    driver.publish()
}

fn take(direct: &[Descriptor], indirect: &[Descriptor]) -> Result<Chain, Fault> {
    let (memory, rings, mut driver) = machine(0);
    for (number, it) in (0..).zip(direct) {
        driver.describe(number, *it);
    }
    for (number, it) in (0..).zip(indirect) {
        it.store(memory.bytes(DATA + 1, 256).unwrap(), number);
    }
    driver.offer(0);
    driver.publish();
    let mut chain = Chain::default();
    assert!(Queue::new(rings, 0).take(&memory, &mut chain)?);
    Ok(chain)
}

#[test]
fn a_chain_goes_on_in_an_indirect_table_of_any_alignment() {
    let direct = [
        descriptor(0x9000, 16, Descriptor::NEXT, 1),
        descriptor(DATA + 1, 32, Descriptor::INDIRECT, 0),
    ];
    let indirect = [
        descriptor(0xa000, 100, Descriptor::NEXT, 1),
        descriptor(0xb000, 1, Descriptor::WRITE, 0),
    ];
    let chain = take(&direct, &indirect).unwrap();
    assert_eq!((chain.readable.len(), chain.writable.len()), (116, 1));
    let middle = chain.readable.range(10..20);
    let middle: Vec<_> = middle.map(|it| (it.address, it.length)).collect();
    assert_eq!(middle, [(0x900a, 6), (0xa000, 4)]);
}

#[test]
fn each_malformed_chain_has_its_fault() {
    let (next, write, indirect) = (Descriptor::NEXT, Descriptor::WRITE, Descriptor::INDIRECT);
    let table = descriptor(DATA + 1, 16, indirect, 0);
    let cases = [
        (vec![descriptor(DATA, 1, next, 0)], vec![], Fault::Length),
        (vec![descriptor(DATA, 1, next, SIZE)], vec![], Fault::Number),
        (vec![descriptor(u64::MAX, 2, 0, 0)], vec![], Fault::Address),
        (vec![descriptor(0xffff, 2, 0, 0)], vec![], Fault::Address),
        (
            vec![descriptor(0, 17, indirect, 0)],
            vec![],
            Fault::Indirect,
        ),
        (vec![descriptor(0, 0, indirect, 0)], vec![], Fault::Number),
        (vec![table], vec![table], Fault::Indirect),
        (vec![table], vec![descriptor(0, 1, next, 1)], Fault::Number),
        (
            vec![descriptor(0, 1, write | next, 1), descriptor(0, 1, 0, 0)],
            vec![],
            Fault::Shape,
        ),
    ];
    for (direct, indirect, fault) in cases {
        assert_eq!(take(&direct, &indirect), Err(fault), "{direct:?}");
    }
}

#[test]
fn rings_that_are_misplaced_are_refused() {
    let (memory, ..) = machine(0);
    let sound = Layout::at(0, SIZE);
    for layout in [
        Layout { size: 0, ..sound },
        Layout { size: 12, ..sound },
        Layout { used: 2, ..sound },
        Layout::at(RAM as u64 - 0x5000, SIZE),
    ] {
        assert_eq!(Rings::new(&memory, layout).err(), Some(Fault::Ring));
    }
}

#[test]
fn each_side_is_notified_once_and_only_if_it_asked() {
    for features in [0, RING_FEATURES] {
        let (memory, rings, mut driver) = machine(features);
        let (mut queue, mut chain) = (Queue::new(rings, features), Chain::default());
        assert!(!queue.ask_for_kicks());
        assert_eq!(offer(&mut driver, 0), Some(true));
        queue.refuse_kicks();
        assert_eq!(offer(&mut driver, 1), Some(false));
        assert!(queue.ask_for_kicks(), "it must not sleep now");

        let mut answer = || {
            assert_eq!(queue.take(&memory, &mut chain), Ok(true));
            queue.give_back(chain.head, 0);
            queue.publish()
        };
        driver.ask_for_interrupts(0);
        assert_eq!(answer(), Some(true));
        driver.refuse_interrupts();
        assert_eq!(answer(), Some(false));
        assert_eq!(queue.publish(), None);
    }
}

#[test]
fn a_device_that_died_while_publishing_does_not_answer_twice() {
    let (memory, rings, mut driver) = machine(0);
    let journal = Area::anonymous(JOURNAL_BYTES).unwrap();
    let (mut queue, _) = Queue::with_journal(rings.clone(), 0, journal.clone());
    for head in 0..2 {
        offer(&mut driver, head);
        assert_eq!(queue.take(&memory, &mut Chain::default()), Ok(true));
    }
    let mut before = [0; JOURNAL_BYTES];
    journal.bytes().read(0, &mut before);
    queue.give_back(1, 0);
    queue.publish();
    journal.bytes().write(0, &before);
    assert_eq!(Queue::with_journal(rings, 0, journal).1, [0]);
}

proptest! {
    #[test]
    fn every_chain_is_answered_once_through_any_deaths(steps: Vec<(u8, u8)>, start: u16) {
        let (memory, rings, _) = machine(0);
        for index in [0x4002, 0x5002] {
            memory.bytes(index, 2).unwrap().store(0, start);
        }
        let mut driver = Driver::new(rings.clone(), 0);
        let journal = Area::anonymous(JOURNAL_BYTES).unwrap();
        let revive = || Queue::with_journal(rings.clone(), 0, journal.clone());
        let (mut queue, mut held) = revive();
        let (mut free, mut seen) = (Vec::from_iter(0..SIZE), start);
        let mut chain = Chain::default();
        let drain = [(1, 0), (2, 0), (3, 0)].repeat(SIZE.into());
        for (step, choice) in steps.into_iter().chain(drain) {
            let choice = usize::from(choice);
            match step % 5 {
                0 if !free.is_empty() => drop(offer(&mut driver, free.remove(choice % free.len()))),
                1 if queue.take(&memory, &mut chain).unwrap() => held.push(chain.head),
                2 if !held.is_empty() => queue.give_back(held.remove(choice % held.len()), 0),
                3 => drop(queue.publish()),
                4 => (queue, held) = revive(),
                _ => {}
            }
            while seen != rings.used_index() {
                let head = driver.used(seen).head as u16;
                prop_assert!(!free.contains(&head), "{head} came back twice");
                free.push(head);
                seen = seen.wrapping_add(1);
            }
        }
        prop_assert_eq!(free.len(), usize::from(SIZE));
    }
}
