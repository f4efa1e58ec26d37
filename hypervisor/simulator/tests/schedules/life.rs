//! What happens to a deployment under one seed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::DiskOp;
use lostwax_sim::medium::Survivors;
use lostwax_sim::rig::Rig;
use lostwax_simulator::View;
use lostwax_stream::Turn;
use lostwax_wire::State;

use crate::Violation;
use crate::cut::{Cut, check_finished};
use crate::guest::Kind;
use crate::node::Node;
use crate::seams::Sabotage;

/// What goes wrong, besides the power.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Nothing,
    Network,
    Resets,
    Disk,
}

/// Yields the number of schedules, or a violation and where it was found.
///
/// The first life starts on a blank disk, and the second from a cut in the first.
pub fn explore<R: Rig>(
    seed: u64,
    views: &[&'static View],
    sabotage: Option<Sabotage>,
) -> Result<usize, (String, Violation)> {
    // These are counted off, so that a few seeds in a row meet every combination.
    let troubles = [
        Trouble::Nothing,
        Trouble::Network,
        Trouble::Resets,
        Trouble::Disk,
    ];
    let trouble = troubles[seed as usize % 4];
    let caching = seed / 8 % 3 != 2;
    let view = views[seed as usize / 4 % views.len()];

    let random = &mut Rng::with_seed(seed);
    let mut start = Some(Cut::blank(view, caching));
    let mut schedules = 0;
    // A cache that is lost in a second life would bring back the first one's unflushed writes.
    let later = if matches!(trouble, Trouble::Disk) {
        Trouble::Resets
    } else {
        trouble
    };
    for (life, trouble) in [("first", trouble), ("second", later)] {
        let Some(from) = start.take() else { break };
        let cuts = live::<R>(from, trouble, random.fork(), sabotage);
        let cuts = cuts.map_err(|violation| (format!("in its {life} life"), violation))?;
        let next = random.usize(..cuts.len() * 2 / 3);
        for (n, cut) in cuts.iter().enumerate() {
            let survivors = match random.u8(..8) {
                0 | 1 => Survivors::None,
                2 | 3 => Survivors::Newest,
                4 => Survivors::Torn,
                _ => Survivors::Random(random.u64(..)),
            };
            if n == next && cut.server.state < State::Complete {
                start = Some(cut.aftermath(survivors));
            }
            let place = || format!("at cut {n} of its {life} life, keeping {survivors:?}");
            let checked = cut.aftermath(survivors).check::<R>(random.fork());
            checked.map_err(|violation| (place(), violation))?;
            schedules += 1;
        }
    }
    Ok(schedules)
}

/// Runs a deployment until the hypervisor has left, and yields each moment for a power cut.
fn live<R: Rig>(
    mut start: Cut,
    trouble: Trouble,
    mut random: Rng,
    sabotage: Option<Sabotage>,
) -> Result<Vec<Cut>, Violation> {
    let (view, server) = (start.view, &mut start.server);
    (server.background_copy, server.released) = (false, true);
    server.moderation.busy_share_percent = random.u8(20..=100);
    server.moderation.guest_io_threshold = [10, 1000][random.usize(..2)];
    if random.u8(..4) == 0 {
        server.offer_profile(&[(); 4].map(|()| random.u32(..12)));
    }
    let cuts = Rc::new(RefCell::new(Vec::new()));
    let mut node = Node::<R>::boot(start, random.fork(), sabotage, Some(cuts.clone()))?;
    node.guest.expects_errors = matches!(trouble, Trouble::Resets | Trouble::Disk);

    // The copy starts among these commands, so that some of them meet its last steps.
    let commands = random.u32(16..40);
    let copy_from = random.u32(commands / 2..commands);
    for n in 0..commands {
        node.server.borrow_mut().background_copy |= n == copy_from;
        node.turn = [Turn::Idle, Turn::Spare, Turn::Borrowed][random.usize(..3)];
        if random.u8(..5) == 0 {
            stir(&mut node, trouble, &mut random);
        }
        node.run_until(|node| {
            random.u8(..16) == 0 && node.guest.improvise(&mut node.rig, &mut random)
        })?;
        let steps = [0, 20, 200, 600][random.usize(..4)];
        (0..random.u32(..=steps)).try_for_each(|_| node.step())?;
    }
    node.run_until(|node| {
        // An engine that owes the guest an error stays until a flush has carried it.
        let lingers = node.engine.is_complete() && !node.engine.is_released();
        if lingers && matches!(trouble, Trouble::Disk) && node.guest.in_flight() == 0 {
            node.guest.issue(&mut node.rig, Kind::Flush, Vec::new());
        }
        node.guest.in_flight() == 0 && node.has_left()
    })?;
    check_finished(&node, view)?;
    Ok(cuts.take())
}

fn stir<R: Rig>(node: &mut Node<R>, trouble: Trouble, random: &mut Rng) {
    match trouble {
        Trouble::Nothing => {}
        Trouble::Network => {
            let (now, mut server) = (node.clock.peek(), node.server.borrow_mut());
            server.outage = Some((now..now + Duration::from_millis(random.u64(..2000)), None));
            server.loss_percent = random.u8(..10);
        }
        Trouble::Resets => node.rig.reset(),
        Trouble::Disk => {
            let (mut left, only_flushes) = (random.u8(1..4), random.bool());
            let mut random = random.fork();
            node.medium.set_fault(move |op| {
                let fails = left > 0 && (op == DiskOp::Flush || !only_flushes) && random.bool();
                left -= u8::from(fails);
                fails
            });
        }
    }
}
