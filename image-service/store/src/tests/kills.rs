//! A process that is killed is one whose every further step fails, those that tidy up included.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::watched::{KINDS, Kind, watch};
use super::world::{self, MINUTE, World, content, import, name, pass};
use crate::{Error, GcOptions, Store};

/// A store whose process dies before this step, and the count of the steps that it tries.
pub fn doomed(store: &Store, kind: Kind, fatal: usize) -> (Store, Arc<AtomicUsize>) {
    let steps = Arc::new(AtomicUsize::new(0));
    let counted = steps.clone();
    let hook = move |_: &str| match counted.fetch_add(1, SeqCst) < fatal {
        true => Ok(()),
        false => Err(Error::Thread(io::Error::other("killed"))),
    };
    (watch(store, kind, hook), steps)
}

/// Kills `operation` at each step in turn. The store must be whole then, and after `operation` has
/// been repeated it must hold as much as if there had been no kill.
fn survives(prepare: impl Fn() -> World, operation: impl Fn(&Store) -> bool) {
    for kind in KINDS {
        let world = prepare();
        let (store, steps) = doomed(&world.store, kind, usize::MAX);
        assert!(operation(&store));
        let expected = world.settle("no kill").len();
        for fatal in 0..steps.load(SeqCst) {
            let (world, context) = (prepare(), format!("{kind:?}, killed before step {fatal}"));
            operation(&doomed(&world.store, kind, fatal).0);
            world.assert_whole(&context);
            pass(&world.store, 2 * MINUTE);
            assert!(operation(&world.store), "{context}");
            world.assert_whole(&context);
            let left = world.settle(&context);
            assert_eq!(left.len(), expected, "{context}: {left:?}");
        }
    }
}

#[test]
fn import_survives_a_kill_at_every_step() {
    let operation = |store: &Store| import(store, "new", content("new")).is_ok();
    survives(World::with_garbage, operation);
}

#[test]
fn gc_clears_all_that_a_killed_import_left() {
    let expected = World::with_garbage().settle("no import");
    for kind in KINDS {
        for fatal in 0.. {
            let world = World::with_garbage();
            let _ = import(&doomed(&world.store, kind, fatal).0, "new", content("new"));
            if world.store.image(&name("new")).unwrap().is_some() {
                break;
            }
            assert_eq!(world.settle("killed"), expected, "{kind:?}, step {fatal}");
        }
    }
}

#[test]
fn gc_survives_a_kill_at_every_step() {
    let prepare = || {
        let world = World::with_disk();
        let [_alive, revoked] = [(); 2].map(|()| world::start(&world.store));
        let revoked = world.store.update_deployment(revoked.id, |record| {
            record.lifecycle.revoke();
            Ok::<_, Error>(())
        });
        revoked.unwrap();
        import(&world.store, "old", content("old")).unwrap();
        world.store.remove_image(&name("old")).unwrap();
        pass(&world.store, MINUTE);
        world
    };
    let options = GcOptions {
        revoked_for: Some(Duration::ZERO),
        ..GcOptions::default()
    };
    survives(prepare, |store| store.gc(options, &mut |_| {}).is_ok());
}

#[test]
fn remove_survives_a_kill_at_every_step() {
    survives(World::with_garbage, |store| {
        matches!(
            store.remove_image(&name("kept")),
            Ok(()) | Err(Error::NoImage(_))
        )
    });
}

#[test]
fn restore_survives_a_kill_at_every_step() {
    survives(World::with_disk, |store| world::restore(store).is_ok());
}

#[test]
fn gc_clears_the_config_drive_of_a_deployment_that_never_got_its_record() {
    let expected = World::with_disk().keys();
    let mut orphans = 0;
    for fatal in 0.. {
        let world = World::with_disk();
        let _ = world::deploy(&doomed(&world.store, Kind::Folder, fatal).0);
        if !world.store.deployment_ids().unwrap().is_empty() {
            break;
        }
        assert_eq!(world::gc(&world.store).unwrap().orphans, 0, "it is young");
        orphans += world.keys().len() - expected.len();
        assert_eq!(world.settle("killed"), expected);
    }
    assert_eq!(orphans, 1);
}
