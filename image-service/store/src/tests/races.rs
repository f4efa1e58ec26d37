//! One process is paused before each of its steps in turn, and another runs meanwhile.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use super::kills::doomed;
use super::watched::{KINDS, Kind, watch};
use super::world::{self, MINUTE, World, YEAR, content, deploy, gc, import, name, pass};
use crate::{BackupError, Error, Store};

/// One within the term of a lease, and one past it.
const PAUSES: [Duration; 2] = [Duration::ZERO, Duration::from_secs(120)];

/// Runs `second` on a thread, and returns once it has ended or is waiting for another's lease.
fn meanwhile(store: &Store, kind: Kind, second: fn(&Store)) -> thread::JoinHandle<()> {
    let (events, event) = mpsc::channel();
    let (waiting, mut looks) = (events.clone(), 0);
    let store = watch(store, kind, move |step| {
        if step == "walk leases" {
            looks += 1;
        } else if !step.starts_with("read leases/") {
            looks = 0;
        }
        if looks == 2 {
            let _ = waiting.send(());
        }
        Ok(())
    });
    let thread = thread::spawn(move || {
        second(&store);
        let _ = events.send(());
    });
    let _ = event.recv();
    thread
}

fn race(
    prepare: impl Fn() -> World + Sync,
    first: impl Fn(&Store) + Sync,
    second: fn(&Store),
    check: impl Fn(&World, &str) + Sync,
) {
    let run = |kind: Kind, pause: Duration, paused_at: usize| {
        let (world, begun) = (prepare(), Arc::new(Mutex::new(None)));
        let (store, note, mut steps) = (world.store.clone(), begun.clone(), 0..);
        first(&watch(&world.store, kind, move |step| {
            if steps.next() == Some(paused_at) {
                pass(&store, pause);
                *note.lock().unwrap() = Some((step.to_owned(), meanwhile(&store, kind, second)));
            }
            Ok(())
        }));
        let (step, thread) = begun.lock().unwrap().take()?;
        thread.join().unwrap();
        let context = format!("{kind:?}, paused for {pause:?} before {step} (step {paused_at})");
        world.assert_whole(&context);
        check(&world, &context);
        let left = world.settle(&context);
        let is_litter = |key: &String| key.starts_with("leases/") || key.starts_with("spares/");
        assert!(!left.iter().any(is_litter), "{context}: {left:?}");
        Some(())
    };
    thread::scope(|scope| {
        for (kind, pause) in KINDS.iter().flat_map(|&kind| PAUSES.map(|it| (kind, it))) {
            let steps = move || (0..).map_while(|step| run(kind, pause, step)).count();
            scope.spawn(move || assert!(steps() > 3));
        }
    });
}

fn import_what_is_garbage(store: &Store) {
    import(store, "again", content("old")).unwrap();
}

fn has_both_images(world: &World, context: &str) {
    assert_eq!(world.store.images().unwrap().len(), 2, "{context}");
}

fn gc_unless_paused(store: &Store) {
    let collected = gc(store);
    assert!(
        matches!(collected, Ok(_) | Err(Error::Paused)),
        "{collected:?}"
    );
}

#[test]
fn gc_at_any_step_of_an_import_that_shares_its_garbage() {
    let collect = |store: &Store| drop(gc(store).unwrap());
    race(
        World::with_garbage,
        import_what_is_garbage,
        collect,
        has_both_images,
    );
}

#[test]
fn such_an_import_at_any_step_of_gc() {
    let taken_late = Mutex::new(0);
    let check = |world: &World, context: &str| {
        has_both_images(world, context);
        let chunks = world
            .keys()
            .into_iter()
            .filter(|key| key.starts_with("chunks/"));
        *taken_late.lock().unwrap() += usize::from(chunks.count() < 5);
    };
    race(
        World::with_garbage,
        gc_unless_paused,
        import_what_is_garbage,
        check,
    );
    assert!(
        *taken_late.lock().unwrap() > 0,
        "no image ever relied on a spare"
    );
}

#[test]
fn two_collectors_at_once() {
    let check = |world: &World, context: &str| {
        assert_eq!(gc(&world.store).unwrap().chunks, 0, "{context}");
    };
    race(
        World::with_garbage,
        gc_unless_paused,
        gc_unless_paused,
        check,
    );
}

fn remove_and_collect(store: &Store) {
    match store.remove_image(&name("disk")) {
        Ok(()) | Err(Error::ImageInUse { .. }) => gc_unless_paused(store),
        Err(error) => panic!("{error}"),
    }
}

/// It may be refused, and then leaves nothing.
fn try_to_deploy(store: &Store) {
    let created = deploy(store);
    assert_eq!(
        store.deployment_ids().unwrap().len(),
        usize::from(created.is_ok())
    );
}

#[test]
fn remove_and_gc_at_any_step_of_creating_a_deployment() {
    race(
        World::with_disk,
        try_to_deploy,
        remove_and_collect,
        |_, _| {},
    );
}

#[test]
fn a_deployment_at_any_step_of_remove_and_gc() {
    let nameless = Mutex::new(0);
    let check = |world: &World, _: &str| {
        let store = &world.store;
        let is_deployed = !store.deployment_ids().unwrap().is_empty();
        *nameless.lock().unwrap() += usize::from(is_deployed && store.images().unwrap().is_empty());
    };
    race(World::with_disk, remove_and_collect, try_to_deploy, check);
    assert!(
        *nameless.lock().unwrap() > 0,
        "no deployment ever outlived its image's name"
    );
}

#[test]
fn a_restore_at_any_step_of_a_gc_that_takes_its_remains_for_orphans() {
    let prepare = || {
        let killed_at = |fatal| {
            let world = World::with_disk();
            let _ = world::restore(&doomed(&world.store, Kind::Folder, fatal).0);
            let has_view = world.keys().iter().any(|key| key.starts_with("views/"));
            has_view.then_some(world)
        };
        let world = (0..).find_map(killed_at).unwrap();
        pass(&world.store, YEAR + MINUTE);
        world
    };
    let restore = |store: &Store| match world::restore(store) {
        Ok(()) | Err(BackupError::Store(Error::Contested { .. })) => {}
        Err(error) => panic!("{error}"),
    };
    race(prepare, gc_unless_paused, restore, |world, context| {
        world::restore(&world.store).unwrap();
        assert_eq!(world.store.deployment_ids().unwrap().len(), 2, "{context}");
    });
}
