//! Interpretation: what one of the guest's I/O commands does to the medium, and its fate.

use core::cell::Cell;

use lostwax_hal::{Access, Gate, GuestMemory, HostPhys, Payload, Span, Ticket, Verdict};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::buffers::{Comparison, GuestBuffers};
use super::command::{BROADCAST, Command, io};
use super::identify::Namespace;

/// In the second argument of a Dataset Management, whose other attributes are only hints.
const DEALLOCATE: u32 = 1 << 2;

/// One range of a Dataset Management (6.7).
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Extent {
    attributes: u32,
    count: u32,
    first: u64,
}

/// What it takes to understand a command.
pub struct Context<'a, M> {
    pub guest: &'a M,
    pub namespace: Namespace,
    /// Whether a write may complete before it is durable.
    pub caching: bool,
    /// A page of ours that nobody reads.
    pub sink: HostPhys,
}

enum Next {
    Ask(Access),
    End(Verdict),
}

fn past_the_end(namespace: Namespace) -> Command {
    Command::transfer(io::READ, namespace.id, namespace.sectors, 1)
}

/// The stand-in for a command that the guest aborts. It lacks its first half, which is the nearest
/// that we can come to an error that invites the guest to try again (4.12).
///
/// A controller may call that an invalid field, which Linux takes for "not supported", and a flush
/// that is not supported counts as done. So a flush fails outright.
pub fn aborted(namespace: Namespace, command: &Command) -> Command {
    let stand_in = past_the_end(namespace).with_id(command.id);
    match command.opcode {
        io::FLUSH => stand_in,
        _ => stand_in.second_half(),
    }
}

/// A command, and how far the gate has come with it.
pub struct Request {
    command: Command,
    /// What the gate is holding. It is kept, since the guest could change a list of ranges.
    asked: Option<Access>,
    next_extent: u32,
    differs: Cell<bool>,
}

impl Request {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            asked: None,
            next_extent: 0,
            differs: Cell::new(false),
        }
    }

    pub fn command(&self) -> Command {
        self.command
    }

    /// Starts afresh, and says whether the gate must hear of it.
    pub fn restart(&mut self) -> bool {
        core::mem::replace(self, Self::new(self.command))
            .asked
            .is_some()
    }

    /// Takes one from `budget` for each question.
    pub fn judge(
        &mut self,
        context: &Context<impl GuestMemory>,
        ticket: Ticket,
        gate: &mut dyn Gate,
        budget: &mut usize,
    ) -> Verdict {
        loop {
            *budget = budget.saturating_sub(1);
            let next = self.asked.take().map(Next::Ask);
            let access = match next.unwrap_or_else(|| self.interpret(context)) {
                Next::Ask(access) => access,
                Next::End(verdict) => return verdict,
            };
            match self.ask(context, ticket, access, gate) {
                Verdict::Hold => {
                    self.asked = Some(access);
                    return Verdict::Hold;
                }
                Verdict::Pass if self.command.opcode == io::DATASET_MANAGEMENT => {}
                Verdict::Served if self.differs.get() => return Verdict::Fail,
                verdict => return verdict,
            }
        }
    }

    /// What the controller is given.
    ///
    /// Software cannot make it post a completion or raise its interrupt. So a command that must
    /// not reach the disk has a stand-in with the same id: a read of one sector into our own
    /// memory, or a read past the disk's end.
    pub fn outcome<M>(&self, context: &Context<M>, verdict: Verdict) -> Command {
        let namespace = context.namespace;
        let stand_in = match verdict {
            Verdict::Pass => return self.command,
            Verdict::Served => {
                Command::transfer(io::READ, namespace.id, 0, 1).with_page(context.sink)
            }
            _ => past_the_end(namespace),
        };
        stand_in.with_id(self.command.id)
    }

    fn interpret(&mut self, context: &Context<impl GuestMemory>) -> Next {
        let (command, namespace) = (&self.command, context.namespace);
        let (first, count) = command.sectors();
        let span = namespace.span(first, count);
        let transfer = span.filter(|span| span.length <= namespace.max_transfer_bytes);
        let durable = command.forces_unit_access() || !context.caching;
        let access = match (command.opcode, command.namespace) {
            _ if command.is_fused() => None,
            // A copy may name other namespaces as its source.
            (io::COPY, _) => None,
            (io::FLUSH, BROADCAST) => Some(Access::Flush),
            (_, 0 | BROADCAST) => None,
            (_, other) if other != namespace.id => return Next::End(Verdict::Pass),
            (io::FLUSH, _) => Some(Access::Flush),
            (io::READ | io::COMPARE, _) => transfer.map(Access::Read),
            (io::VERIFY, _) => span.map(Access::Read),
            (io::WRITE, _) => transfer.map(|span| Access::Write { span, durable }),
            (io::WRITE_ZEROES, _) => span.map(|span| Access::Clear { span, durable }),
            (io::DATASET_MANAGEMENT, _) => return self.next_range(context),
            _ => None,
        };
        access.map_or(Next::End(Verdict::Fail), Next::Ask)
    }

    fn next_range(&mut self, context: &Context<impl GuestMemory>) -> Next {
        const BYTES: u64 = size_of::<Extent>() as u64;
        let [last, attributes, ..] = self.command.arguments;
        let extents = (last & 0xFF) + 1;
        while attributes & DEALLOCATE != 0 && self.next_extent < extents {
            let mut extent = Extent::new_zeroed();
            let list = self.buffers(context, u64::from(extents) * BYTES);
            let read = list.read(u64::from(self.next_extent) * BYTES, extent.as_mut_bytes());
            self.next_extent += 1;
            match (read, context.namespace.span(extent.first, extent.count)) {
                (Ok(()), Some(Span { length: 0, .. })) => {}
                (Ok(()), Some(span)) => {
                    let durable = !context.caching;
                    return Next::Ask(Access::Clear { span, durable });
                }
                _ => return Next::End(Verdict::Fail),
            }
        }
        Next::End(Verdict::Pass)
    }

    fn ask(
        &self,
        context: &Context<impl GuestMemory>,
        ticket: Ticket,
        access: Access,
        gate: &mut dyn Gate,
    ) -> Verdict {
        let length = match access {
            Access::Read(span) | Access::Write { span, .. } => span.length,
            Access::Clear { .. } | Access::Flush => 0,
        };
        let buffers = self.buffers(context, length);
        let expected: Option<&dyn Payload> = match self.command.opcode {
            io::COMPARE => Some(&buffers),
            io::VERIFY => None,
            _ => return gate.admit(ticket, access, &buffers),
        };
        let differs = &self.differs;
        gate.admit(ticket, access, &Comparison { expected, differs })
    }

    fn buffers<'a, M>(&'a self, context: &Context<'a, M>, length: u64) -> GuestBuffers<'a, M> {
        GuestBuffers {
            memory: context.guest,
            command: &self.command,
            length,
        }
    }
}
