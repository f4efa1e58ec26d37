use std::cell::RefCell;
use std::rc::Rc;

use super::*;

/// Ends each command as its script says, or else whole, and keeps a list of them.
#[derive(Default)]
struct Scripted {
    script: VecDeque<Result<u64, Errno>>,
    pushed: Vec<Ending>,
    seen: Rc<RefCell<Vec<(Op, u64, u64)>>>,
}

impl Storage for Scripted {
    fn push(&mut self, Command { tag, op, span, .. }: Command<'_>) -> Result<(), Errno> {
        self.seen.borrow_mut().push((op, span.offset, span.length));
        self.pushed
            .push((tag, self.script.pop_front().unwrap_or(Ok(span.length))));
        Ok(())
    }

    fn drive(&mut self, ended: &mut Vec<Ending>) -> io::Result<()> {
        ended.append(&mut self.pushed);
        Ok(())
    }

    fn watch<'a>(&'a self, _: &mut Waits<'a>) {}
}

type Seen = Rc<RefCell<Vec<(Op, u64, u64)>>>;

fn volume(script: &[Result<u64, Errno>]) -> (Volume, Seen) {
    let storage = Scripted {
        script: script.iter().copied().collect(),
        ..Scripted::default()
    };
    let seen = storage.seen.clone();
    (Volume::on(Box::new(storage)).unwrap(), seen)
}

fn run(volume: &mut Volume, op: Op, length: u64) -> Result<(), Errno> {
    let job = volume.job(OWN);
    (job.op, job.span) = (op, Span::new(4096, length));
    volume.begin(OWN);
    volume.await_own()
}

#[test]
fn a_long_or_short_transfer_goes_on_where_it_ended() {
    let (mut volume, seen) = volume(&[Ok(512)]);
    assert_eq!(run(&mut volume, Op::Read, STEP_BYTES + 1024), Ok(()));
    let steps = [
        (4096, STEP_BYTES),
        (4608, STEP_BYTES),
        (4608 + STEP_BYTES, 512),
    ];
    assert_eq!(
        *seen.borrow(),
        steps.map(|(at, length)| (Op::Read, at, length))
    );
}

#[test]
fn zeros_are_written_where_they_cannot_be_made_and_a_discard_is_dropped() {
    let (mut volume, seen) = volume(&[Err(Errno::OPNOTSUPP), Err(Errno::OPNOTSUPP)]);
    let zero = Op::Zero { may_unmap: true };
    assert_eq!(run(&mut volume, Op::Discard, 512), Ok(()));
    assert_eq!(run(&mut volume, zero, 512), Ok(()));
    let steps = [Op::Discard, zero, Op::Write];
    assert_eq!(*seen.borrow(), steps.map(|op| (op, 4096, 512)));
}

#[test]
fn a_write_waits_for_room_and_then_for_its_flush() {
    let (mut volume, seen) = volume(&[Err(Errno::NOSPC)]);
    volume.job(OWN).must_flush = true;
    assert_eq!(run(&mut volume, Op::Write, 512), Ok(()));
    let steps: Vec<_> = seen.borrow().iter().map(|step| step.0).collect();
    assert_eq!(steps, [Op::Write, Op::Write, Op::Flush]);
}

#[test]
fn after_one_flush_has_failed_no_other_succeeds() {
    let (mut volume, seen) = volume(&[Err(Errno::IO)]);
    volume.begin(0);
    volume.begin(1);
    assert_eq!(
        seen.borrow().len(),
        1,
        "the second could overtake the first"
    );
    assert_eq!(run(&mut volume, Op::Flush, 0), Err(Errno::IO));
    assert_eq!(volume.finished, [0, 1].map(|tag| (tag, Err(Errno::IO))));
}
