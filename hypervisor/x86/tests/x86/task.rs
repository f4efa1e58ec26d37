use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::{Gpr, GuestState, Segment, Table};
use lostwax_x86::task::{Cause, switch};
use proptest::prelude::*;
use x86_64::registers::control::Cr0Flags;
use x86_64::registers::rflags::RFlags;

use crate::machine::{Memory, real_mode};

const GDT: u64 = 0x1000;
const OLD: u16 = 0x18;
const NEW: u16 = 0x20;
const DESCRIPTORS: [u64; 5] = [
    0,
    0x00CF_9B00_0000_FFFF,
    0x00CF_9300_0000_FFFF,
    0x0000_8B00_2000_0067,
    0x0000_8900_3000_0067,
];

struct Machine {
    state: GuestState,
    hidden: HiddenState,
    memory: Memory,
}

impl Machine {
    fn new() -> Self {
        let (mut state, mut hidden) = (real_mode(), HiddenState::after_startup());
        let segment = |at: u16| Segment::from_descriptor(at, DESCRIPTORS[usize::from(at / 8)]);
        state.cr0 |= Cr0Flags::PROTECTED_MODE_ENABLE;
        state.gdt = Table {
            base: GDT,
            limit: 39,
        };
        (state.cs, state.ss, state.ds, state.es) =
            (segment(8), segment(16), segment(16), segment(0));
        (hidden.fs, hidden.gs, hidden.ldt) = (segment(0), segment(0), segment(0));
        (hidden.task, state.rip) = (segment(OLD), 0x1234);
        state.gprs[..8].copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8]);

        let memory = Memory::new();
        memory.put(GDT, DESCRIPTORS.map(u64::to_le_bytes).as_flattened());
        let task: [u32; 16] = [
            0x5678, 0x202, 11, 12, 13, 14, 0x9000, 16, 17, 18, 16, 8, 16, 16, 0, 0,
        ];
        memory.put(0x3020, task.map(u32::to_le_bytes).as_flattened());
        Self {
            state,
            hidden,
            memory,
        }
    }

    fn switch(&mut self, to: u16, cause: Cause) -> Option<()> {
        switch(&mut self.state, &mut self.hidden, &self.memory, to, cause)
    }

    fn word(&self, at: u64) -> u32 {
        self.memory.load(GuestPhys(at)).unwrap()
    }

    fn busy(&self) -> [bool; 2] {
        [OLD, NEW].map(|task| self.word(GDT + u64::from(task) + 4) & 0x200 != 0)
    }
}

#[test]
fn a_called_task_returns_to_its_caller_as_that_was() {
    let mut machine = Machine::new();
    let mut before = machine.state.clone();
    machine.switch(NEW, Cause::Call).unwrap();
    let state = &machine.state;
    assert_eq!(
        (state.rip, state[Gpr::RAX], state.es.selector),
        (0x5678, 11, 16)
    );
    assert!(
        state
            .rflags
            .contains(RFlags::NESTED_TASK | RFlags::INTERRUPT_FLAG)
    );
    assert_eq!(
        (machine.word(0x3000), machine.busy()),
        (OLD.into(), [true, true])
    );

    machine.switch(OLD, Cause::Return).unwrap();
    before.cr0 |= Cr0Flags::TASK_SWITCHED;
    assert_eq!(machine.state, before);
    assert_eq!(
        (machine.word(0x3024), machine.busy()),
        (0x202, [true, false])
    );
}

#[test]
fn a_jump_frees_the_old_task_and_leaves_no_link() {
    let mut machine = Machine::new();
    machine.switch(NEW, Cause::Jump).unwrap();
    assert_eq!((machine.word(0x3000), machine.busy()), (0, [false, true]));
    assert_eq!(
        (machine.hidden.task.selector, machine.state.rflags.bits()),
        (NEW, 0x202)
    );
}

#[test]
fn an_exception_leaves_its_code_on_the_new_stack() {
    let mut machine = Machine::new();
    let error_code = Some(0xBAD);
    machine.switch(NEW, Cause::Event { error_code }).unwrap();
    assert_eq!(
        (machine.state[Gpr::RSP], machine.word(0x8FFC)),
        (0x8FFC, 0xBAD)
    );
}

#[test]
fn what_is_no_32_bit_task_is_refused_with_nothing_written() {
    for selector in [0, 8, 0x28, NEW | 4] {
        let mut machine = Machine::new();
        let before = machine.memory.snapshot();
        assert_eq!(machine.switch(selector, Cause::Call), None, "{selector:#x}");
        assert!(machine.memory.snapshot() == before);
    }
}

proptest! {
    #[test]
    fn whatever_the_new_task_holds_a_switch_leaves_flags_that_a_cpu_can_have(
        words in prop::collection::vec(prop_oneof![0..0x30_u32, any::<u32>()], 26),
    ) {
        let mut machine = Machine::new();
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        machine.memory.put(0x3000, &bytes);
        let _ = machine.switch(NEW, Cause::Event { error_code: Some(0) });
        prop_assert_eq!(machine.state.rflags.bits() & 0xFFC0_802A, 2);
    }
}
