//! A guest that writes anything anywhere, while an engine goes on using the disk.

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{DiskOp, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{DONE, Rig, sectors};
use lostwax_sim::ahci::drive::*;
use lostwax_sim::ahci::guest::{DATA, LIST, ROOT, TABLES};
use lostwax_sim::ahci::regs::*;
use lostwax_sim::ram::RAM_BYTES;

/// Where the engine writes, which is out of the guest's reach by any likely chance.
const OUR_LBA: u64 = SECTORS - 0x1234;
const OUR_DATA: [u8; 512] = [0x5A; 512];

#[derive(Debug, Clone)]
enum Action {
    Read(usize),
    Write(usize, u32, u32),
    Issue(u8, Fis, Vec<(u64, u32)>),
    Scribble(u64, u64),
    Configure(bool),
    Restart,
    Decide(u8, Verdict, u64),
    Work,
    Step,
    Wait(u64),
}

fn offset() -> impl Strategy<Value = usize> {
    let ours = |register| port_register(ROOT, register);
    prop_oneof![
        4 => (0..16_usize).prop_map(move |n| ours(4 * n)),
        2 => select(vec![ours(CI), ours(SACT), ours(IS)]),
        1 => select(vec![GHC, ours(CMD)]),
        1 => (0..0x800_usize).prop_map(|n| 4 * n),
    ]
}

fn address() -> impl Strategy<Value = u64> {
    prop_oneof![
        6 => DATA..RAM_BYTES,
        1 => 0..DATA,
        1 => RAM_BYTES - 64..RAM_BYTES + 64,
        1 => u64::MAX - 0x1000..=u64::MAX,
    ]
}

fn fis() -> impl Strategy<Value = Fis> {
    let opcodes = vec![READ_DMA_EXT, WRITE_DMA_EXT, READ_QUEUED, WRITE_QUEUED];
    let modest = (select(opcodes), 0..64_u64, 0..32_u16, 0..4_u16);
    prop_oneof![
        4 => modest.prop_map(|(op, lba, count, n)| Fis::command(op, lba, count).features(n)),
        2 => any::<(u8, u64, u16, u16)>()
            .prop_map(|(op, lba, count, n)| Fis::command(op, lba, count).features(n)),
        1 => any::<bool>().prop_map(Fis::control),
        1 => any::<[u8; 20]>().prop_map(Fis),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    let value = prop_oneof![any::<u32>(), 0..32_u32, Just(u32::MAX), Just(GHC_AE)];
    let lanes = select(vec![u32::MAX, u32::MAX, 0xFF, 0xFF00, 0xFFFF_0000]);
    let regions = vec((address(), prop_oneof![1..0x4000_u32, 1..=u32::MAX]), 0..4);
    let word = prop_oneof![LIST / 8..LIST / 8 + 16, TABLES / 8..TABLES / 8 + 128];
    let verdict = select(vec![Verdict::Pass, Verdict::Served, Verdict::Fail]);
    prop_oneof![
        1 => offset().prop_map(Action::Read),
        4 => (offset(), value, lanes).prop_map(|(at, value, lanes)| Action::Write(at, value, lanes)),
        4 => (0..4_u8, fis(), regions).prop_map(|(slot, fis, at)| Action::Issue(slot, fis, at)),
        2 => (word, prop_oneof![address(), any::<u64>()])
            .prop_map(|(word, value)| Action::Scribble(8 * word, value)),
        1 => prop::bool::weighted(0.8).prop_map(Action::Configure),
        2 => Just(Action::Restart),
        6 => (0..4_u8, verdict, prop_oneof![0..0x2000_u64, any::<u64>()])
            .prop_map(|(slot, verdict, at)| Action::Decide(slot, verdict, at)),
        4 => Just(Action::Work),
        4 => Just(Action::Step),
        1 => (0..40_u64).prop_map(Action::Wait),
    ]
}

struct Siege {
    rig: Rig,
    working: bool,
}

impl Siege {
    fn new() -> Self {
        let mut rig = Rig::new();
        rig.guest.mediator.buffer()[..512].copy_from_slice(&OUR_DATA);
        // The guest's own breaches of the specification reach the controller.
        rig.hba.set_strict(false);
        let working = false;
        Self { rig, working }
    }

    /// A write that is refused as busy is one that this guest never repeats.
    fn act(&mut self, action: Action) {
        let Rig { hba, guest, gate } = &mut self.rig;
        match action {
            Action::Read(offset) => _ = guest.read_at(offset),
            Action::Write(at, value, lanes) => _ = guest.write_at(at, value, lanes),
            Action::Issue(slot, fis, regions) => guest.issue(slot, fis, &regions),
            Action::Scribble(address, value) => hba.ram.put(address, &value.to_le_bytes()),
            Action::Configure(usable) => _ = guest.mediator.guest_configures(usable),
            Action::Restart => {
                if guest.try_write(SCTL, 0, u32::MAX).is_ok() {
                    guest.restart();
                }
            }
            Action::Decide(slot, verdict, at) => {
                gate.on(slot, move |payload| {
                    let mut bytes = [0; 1024];
                    let copy = payload.read(at, &mut bytes).and(payload.write(0, &bytes));
                    copy.map_or(Verdict::Fail, |()| verdict)
                });
                self.rig.release();
            }
            Action::Work => self.work(),
            Action::Step => hba.step(),
            Action::Wait(seconds) => hba.clock.advance(Duration::from_secs(seconds)),
        }
    }

    /// Takes our own write a little further. If it says that it is done, it must be.
    fn work(&mut self) {
        let rig = &mut self.rig;
        if !self.working {
            rig.hba.drive(ROOT).log.clear();
            rig.guest.mediator.start(DiskOp::Write(sectors(OUR_LBA, 1)));
        }
        rig.hba.step();
        let result = rig.poll();
        self.working = result == Poll::Pending;
        if result == DONE {
            assert_eq!(rig.commands().last(), Some(&(WRITE_DMA_EXT, OUR_LBA)));
            assert_eq!(rig.hba.drive(ROOT).contents(OUR_LBA, 1), OUR_DATA);
        }
    }

    /// Repeats a step of the guest's until the mediator has given the port back.
    fn insist(&mut self, accepted: impl Fn(&mut Rig) -> bool) {
        for _ in 0..100 {
            if accepted(&mut self.rig) {
                return;
            }
            self.work();
            self.rig.hba.clock.advance(Duration::from_secs(1));
        }
        panic!("the port never came back");
    }
}

proptest! {
    #[test]
    fn nothing_that_a_guest_does_outlasts_a_reset(actions in vec(action(), 0..120)) {
        let mut siege = Siege::new();
        actions.into_iter().for_each(|action| siege.act(action));

        siege.insist(|rig| rig.guest.mediator.guest_configures(true).is_ok());
        let Siege { mut rig, working } = siege;
        rig.guest.write_host_control(GHC_HR).unwrap();
        rig.hba.set_strict(true);
        rig.guest.start();
        rig.release();

        prop_assert!(rig.gate.held.is_empty());
        prop_assert!(!working || rig.wait() == DONE);
        prop_assert_eq!(&rig.guest.mediator.buffer()[..512], OUR_DATA);
        rig.assert_healthy();
    }
}
