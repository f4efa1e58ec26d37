//! The receiving end. It has no guest, so each step simply waits.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{DiskOp, GuestPhys, MAX_PART_BYTES, MAX_ZERO_BYTES, PAGE_BYTES, Part, Span};
use lostwax_wire::{
    DiskIdentity, Errand, MacAddress, Nonce, Progress, Request, Role, TransferKey, Verdict,
};

use crate::cover::Cover;
use crate::sender::LINGER;
use crate::{
    BLOCK_BYTES, Courier, Destination, Failure, Fence, Instance, Link, LinkError, Node, Offer,
    Record, Space,
};

/// How long a caller has to show that it is the source.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// The state of an instance with this many parts takes no more than this, times that.
const MEAN_PART_BYTES: usize = 8 << 10;

/// An instance that is ours to run.
pub struct Landed {
    pub parts: Vec<Part>,
    /// How long ago the parts were taken.
    pub elapsed: Duration,
    pub progress: Progress,
}

/// The steps, in order: [`greet`](Self::greet), and [`receive`](Self::receive) or
/// [`approve`](Self::approve). After any failure, [`give_up`](Self::give_up).
pub struct Receiver {
    link: Link,
    courier: Courier,
    key: TransferKey,
    role: Role,
}

impl Receiver {
    pub fn new(errand: &Errand) -> Self {
        Self {
            link: Link::answer(Nonce::default()),
            courier: Courier::new(errand.transfer),
            key: errand.key.clone(),
            role: errand.role,
        }
    }

    /// Waits for the offer. A caller that is not the source is sent away, and another awaited.
    pub fn greet(
        &mut self,
        node: &mut impl Destination,
        mut fresh_nonce: impl FnMut() -> Nonce,
    ) -> Result<Offer, Failure> {
        loop {
            self.link = match self.role {
                Role::Arrive => Link::answer(fresh_nonce()),
                _ => Link::call(self.courier.transfer, &self.key, fresh_nonce()),
            };
            match self.hear_offer(node) {
                Err(Failure::Link(LinkError::Closed(_) | LinkError::Forged))
                    if node.listen_again() => {}
                outcome => return outcome,
            }
        }
    }

    fn hear_offer(&mut self, node: &mut impl Destination) -> Result<Offer, Failure> {
        let (transfer, key) = (self.courier.transfer, self.key.clone());
        let (is_called, mut since) = (self.role == Role::Arrive, None);
        let mut in_time = |has_caller: bool, now: Duration| {
            let since = since.get_or_insert(now);
            if !has_caller {
                *since = now;
            }
            match is_called && now >= *since + GREETING_PATIENCE {
                true => Err(LinkError::Forged),
                false => Ok(()),
            }
        };
        self.wait(node, |link, node| {
            in_time(node.has_caller(), node.now())?;
            link.shake(node.pipe(), |id| {
                id.is_none_or(|id| id == transfer).then(|| key.clone())
            })
            .map_err(Into::into)
        })?;
        self.wait(node, |link, node| {
            in_time(node.has_caller(), node.now())?;
            link.pull(node.pipe()).map(|record| match record? {
                Record::Offer(format, bytes) => Ok(Offer::parse(format, &bytes)?),
                other => Err(unexpected(other)),
            })
        })
    }

    /// Ends a dry run that has found the machines alike.
    pub fn approve(&mut self, node: &mut impl Node) {
        let transfer = self.courier.transfer;
        self.await_verdict(node, |courier, node| {
            courier.say(node, Request::Fit { transfer });
        });
        node.hang_up();
    }

    pub fn give_up(&mut self, node: &mut impl Node, failure: &Failure) {
        let until = node.now() + LINGER;
        self.await_verdict(node, |courier, node| {
            courier.abort(node, failure);
            if node.now() >= until {
                node.hang_up();
            }
        });
        node.hang_up();
    }

    /// Takes in the instance, and has it handed over. The disk is left fenced.
    pub fn receive(
        &mut self,
        node: &mut impl Destination,
        instance: &Instance,
        (machine, disk): (MacAddress, DiskIdentity),
    ) -> Result<Landed, Failure> {
        self.send(node, &Record::Accept)?;
        let parts = self.take_all(node, instance)?;
        node.check(&parts)?;
        node.disk().run(DiskOp::Flush)?;
        self.send(node, &Record::Ready)?;
        let (elapsed_us, mut progress) = self.wait(node, |link, node| {
            link.pull(node.pipe()).map(|record| match record? {
                Record::Go {
                    elapsed_us,
                    progress,
                } => Ok((elapsed_us, progress)),
                other => Err(unexpected(other)),
            })
        })?;
        let (told, transfer) = (node.now(), self.courier.transfer);
        let verdict = self.await_verdict(node, |courier, node| {
            let disk = disk.clone();
            courier.say(
                node,
                Request::HandOver {
                    transfer,
                    machine,
                    disk,
                },
            );
        });
        if verdict != Verdict::Committed {
            return Err(Failure::Ended);
        }
        node.hang_up();
        let waited = node.now().saturating_sub(told);
        progress.paused_ms = progress.paused_ms.saturating_add(waited.as_millis() as u32);
        Ok(Landed {
            parts,
            elapsed: Duration::from_micros(elapsed_us) + waited,
            progress,
        })
    }

    fn take_all(
        &mut self,
        node: &mut impl Destination,
        instance: &Instance,
    ) -> Result<Vec<Part>, Failure> {
        let info = node.disk().info();
        let (fence, whole) = (Fence::of(info), 0..info.bytes);
        let mut disk = Cover::new(vec![whole], info.sector_bytes.into());
        let mut memory = Cover::new(instance.ram.clone(), PAGE_BYTES as u64);
        let (mut pages, mut parts) = (vec![0; BLOCK_BYTES], Vec::new());
        let mut room = MAX_PART_BYTES + instance.parts.len() * MEAN_PART_BYTES;
        loop {
            let record = self.wait(node, |link, node| {
                let record = match core::task::ready!(link.pull(node.pipe()))? {
                    Record::Data(block) if block.space == Space::Memory => {
                        memory.add(block.offset, block.bytes.into())?;
                        node.write(GuestPhys(block.offset), block.unpack(&mut pages)?)?;
                        None
                    }
                    Record::Data(block) => {
                        disk.add(block.offset, block.bytes.into())?;
                        fence.apply(block.offset, block.unpack(node.disk().buffer())?, true);
                        let span = Span::new(block.offset, block.bytes.into());
                        node.disk().run(DiskOp::Write(span))?;
                        None
                    }
                    other => other.into_owned(),
                };
                Poll::Ready(Ok(record))
            })?;
            match record {
                None => {}
                Some(Record::Zeros {
                    space,
                    offset,
                    bytes,
                }) => {
                    let cover = if space == Space::Memory {
                        &mut memory
                    } else {
                        &mut disk
                    };
                    zero(node, space, cover.add(offset, bytes)?, &mut pages)?;
                }
                Some(Record::Sync) => {
                    node.disk().run(DiskOp::Flush)?;
                    self.send(node, &Record::Synced)?;
                }
                Some(Record::Part(part)) if parts.len() < instance.parts.len() => {
                    let bytes = part.name.len() + part.bytes.len();
                    room = room.checked_sub(bytes).ok_or(LinkError::Nonsense)?;
                    parts.push(part);
                }
                // Nothing of the machine's last tenant may show through.
                Some(Record::End) if memory.is_whole() && disk.is_whole() => return Ok(parts),
                Some(other) => return Err(unexpected(other)),
            }
        }
    }

    fn send(&mut self, node: &mut impl Node, record: &Record) -> Result<(), Failure> {
        self.link.push(record)?;
        self.wait(node, |link, node| {
            link.flush(node.pipe()).map_err(Into::into)
        })?;
        node.serve();
        Ok(())
    }

    fn wait<N: Node, T>(
        &mut self,
        node: &mut N,
        mut step: impl FnMut(&mut Link, &mut N) -> Poll<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        loop {
            self.courier.report(node, Progress::default());
            if node.verdict() != Verdict::Open {
                return Err(Failure::Ended);
            } else if let Poll::Ready(result) = step(&mut self.link, node) {
                return result;
            }
            node.serve();
        }
    }

    fn await_verdict<N: Node>(
        &mut self,
        node: &mut N,
        mut ask: impl FnMut(&mut Courier, &mut N),
    ) -> Verdict {
        while node.verdict() == Verdict::Open {
            ask(&mut self.courier, node);
            node.serve();
        }
        node.verdict()
    }
}

fn zero(
    node: &mut impl Destination,
    space: Space,
    range: Range<u64>,
    pages: &mut [u8],
) -> Result<(), Failure> {
    let longest = match space {
        Space::Memory => pages.len() as u64,
        Space::Disk => MAX_ZERO_BYTES,
    };
    let needed = pages.len().min((range.end - range.start) as usize);
    pages[..needed].fill(0);
    for start in range.clone().step_by(longest as usize) {
        let length = longest.min(range.end - start);
        match space {
            Space::Memory => node.write(GuestPhys(start), &pages[..length as usize])?,
            Space::Disk => node.disk().run(DiskOp::Zero(Span::new(start, length)))?,
        }
        // The sender's connection would time out.
        if length == longest {
            node.serve();
        }
    }
    Ok(())
}

fn unexpected(record: Record) -> Failure {
    match record {
        Record::Abort(reason) => reason.into(),
        _ => LinkError::Nonsense.into(),
    }
}
