//! Asking a controller what it has, before there is a guest.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::iter;

use lostwax_hal::{Clock, DiskInfo, DmaBuffer, Pool, Registers};

use super::command::{self, Command, subject};
use super::identify::{self, IDENTIFY_BYTES, Identity};
use super::pair::Pair;
use super::regs::{self, ADMIN, Abilities, Config, Controller};

/// EDK2's driver takes the first two without asking, and the last is ours.
const MIN_QUEUES: u16 = 3;

/// 256 for the guest, which bounds what we keep about its queues.
const MAX_QUEUES: u16 = 257;

/// As many as one Identify lists.
const MAX_NAMESPACES: u32 = IDENTIFY_BYTES as u32 / 4;

/// Why a controller, or one of its namespaces, cannot be mediated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the NVMe controller does not answer; power the node off and on, or replace the disk")]
    Silent,
    #[error("the NVMe controller failed admin command {opcode:#04x} with status {status:#x}")]
    Failed { opcode: u8, status: u16 },
    #[error("the NVMe controller lacks the NVM command set or 4 KiB pages; use another disk")]
    Unusual,
    #[error(
        "the NVMe controller has {0} I/O queue pairs, and needs {MIN_QUEUES}: two for the \
         firmware and one for Lostwax; use another disk"
    )]
    FewQueues(u16),
    #[error("NVMe namespace {namespace} has metadata in its sectors; format it without any")]
    Metadata { namespace: u32 },
    #[error("NVMe namespace {namespace} has sectors of an unusual size; format it to 512 or 4096")]
    SectorSize { namespace: u32 },
}

pub struct Survey {
    pub identity: Rc<Identity>,
    pub last_queue: u16,
    pub disks: Vec<Result<(u32, DiskInfo), Refusal>>,
}

/// Leaves the controller stopped.
pub fn survey(
    controller: &Controller<impl Registers>,
    clock: &impl Clock,
) -> Result<Survey, Refusal> {
    let abilities = controller.block.get(regs::ABILITIES);
    if !abilities.contains(Abilities::NVM_COMMAND_SET)
        || abilities.intersects(Abilities::SMALLEST_PAGE)
    {
        return Err(Refusal::Unusual);
    }
    stop(controller, clock)?;
    let mut interview = Interview {
        controller,
        clock,
        admin: Pair::new(ADMIN, controller),
        answer: DmaBuffer::in_pool(Pool::Disk, IDENTIFY_BYTES),
    };
    let survey = interview.hold();
    stop(controller, clock)?;
    survey
}

/// Resets the controller, and waits for the end of its DMA.
pub fn stop(controller: &Controller<impl Registers>, clock: &impl Clock) -> Result<(), Refusal> {
    // Clearing the bit while it starts has undefined results (3.1.5), but may cure a hang.
    if controller.block.get(regs::CONFIG).contains(Config::ENABLE) {
        wait(controller, clock, || controller.is_ready().then_some(())).unwrap_or(());
    }
    controller.disable();
    wait(controller, clock, || (!controller.is_ready()).then_some(()))
}

fn wait<T>(
    controller: &Controller<impl Registers>,
    clock: &impl Clock,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T, Refusal> {
    let deadline = clock.now() + controller.ready_timeout;
    loop {
        let late = clock.now() > deadline;
        match look() {
            Some(found) => return Ok(found),
            None if late => return Err(Refusal::Silent),
            None => {}
        }
    }
}

struct Interview<'a, R, C> {
    controller: &'a Controller<R>,
    clock: &'a C,
    admin: Pair,
    answer: DmaBuffer,
}

impl<R: Registers, C: Clock> Interview<'_, R, C> {
    fn hold(&mut self) -> Result<Survey, Refusal> {
        let controller = self.controller;
        self.admin.enable(controller);
        wait(controller, self.clock, || {
            controller.is_ready().then_some(())
        })?;
        controller.block.write(regs::MASK_INTERRUPTS, u32::MAX);

        let granted = self.ask(Command::allocate_queues(MAX_QUEUES))?;
        let last_queue = command::queue_pairs(granted).min(MAX_QUEUES.into()) as u16;
        if last_queue < MIN_QUEUES {
            return Err(Refusal::FewQueues(last_queue));
        }
        let identity = Rc::new(Identity::new(self.identify(subject::CONTROLLER, 0)?));
        let mut disks = Vec::new();
        for id in self.namespaces(&identity)? {
            let disk = match self.identify(subject::NAMESPACE, id) {
                Err(Refusal::Silent) => return Err(Refusal::Silent),
                data => data.and_then(|data| identity.disk(id, data)),
            };
            disks.extend(disk.transpose().map(|disk| disk.map(|info| (id, info))));
        }
        Ok(Survey {
            identity,
            last_queue,
            disks,
        })
    }

    fn namespaces(&mut self, identity: &Identity) -> Result<Vec<u32>, Refusal> {
        match self.identify(subject::ACTIVE_NAMESPACES, 0) {
            Ok(list) => {
                let ids = list.chunks(4).map(|id| identify::number(id) as u32);
                Ok(ids.take_while(|&id| id != 0).collect())
            }
            // NVMe 1.0 has no such list.
            Err(Refusal::Failed { .. }) => {
                Ok((1..=identity.last_namespace().min(MAX_NAMESPACES)).collect())
            }
            Err(other) => Err(other),
        }
    }

    fn identify(&mut self, subject: u8, namespace: u32) -> Result<&[u8], Refusal> {
        self.ask(Command::identify(subject, namespace).with_page(self.answer.address(0)))?;
        Ok(self.answer.bytes(0, IDENTIFY_BYTES))
    }

    fn ask(&mut self, command: Command) -> Result<u32, Refusal> {
        self.admin.submit(self.controller, iter::once(command));
        let answer = wait(self.controller, self.clock, || {
            let mut answer = None;
            if self.controller.is_ready() {
                self.admin
                    .reap(self.controller, |entry| answer = Some(entry));
            }
            answer
        })?;
        let opcode = command.opcode;
        answer
            .outcome()
            .map_err(|status| Refusal::Failed { opcode, status })
    }
}
