use lostwax_x86::snapshot::{HiddenState, Snapshot, VectorLimits};
use lostwax_x86::state::GuestState;

const LIMITS: VectorLimits = VectorLimits {
    components: 0b1110_0111,
    image_bytes: 832,
    mxcsr_mask: 0xFFFF,
};

fn snapshot() -> Snapshot {
    let state = GuestState::after_startup(1, 0, 0);
    let mut vectors = vec![0; 832];
    vectors[512] = 0b111;
    Snapshot {
        hidden: HiddenState {
            fs: state.ds,
            gs: state.ds,
            ldt: state.ds,
            task: state.ds,
            interrupt_shadow: false,
            speculation_control: 0,
            shadow_stack: [0; 3],
        },
        state,
        breakpoints: [0; 4],
        msrs: Vec::new(),
        xcr0: 0b111,
        vectors,
    }
}

#[test]
fn vectors_that_would_fault_in_the_host_are_told_from_sound_ones() {
    assert!(snapshot().has_sound_vectors(LIMITS));
    let faults: [fn(&mut Snapshot); 10] = [
        |it| it.xcr0 = 0b110,
        |it| (it.xcr0, it.vectors[512]) = (0b101, 1),
        |it| it.xcr0 = 0b10_0111,
        |it| it.xcr0 = 0b1111,
        |it| it.xcr0 = 0b11,
        |it| it.xcr0 = 0,
        |it| it.vectors[26] = 1,
        |it| it.vectors[527] = 0x80,
        |it| it.vectors.push(0),
        |it| it.vectors.truncate(570),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut snapshot = snapshot();
        fault(&mut snapshot);
        assert!(!snapshot.has_sound_vectors(LIMITS), "{number}");
    }
}
