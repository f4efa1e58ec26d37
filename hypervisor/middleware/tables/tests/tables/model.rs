//! Random requests, against the module and against a `BTreeMap`.

use std::collections::BTreeMap;
use std::thread;

use fastrand::Rng;

use crate::client::{Bytes, Change, Client, No, Row, Scan, insert, put};
use crate::rig::{MIB, Rig, noise};

pub const SPACES: [u64; 3] = [0, 1, u64::MAX];

#[derive(Clone, Default, PartialEq)]
pub struct Model(BTreeMap<(u64, Bytes), Bytes>);

impl Model {
    pub fn of(client: &mut Client) -> Self {
        let mut model = Self::default();
        for space in SPACES {
            let entries = client.all(space).into_iter();
            model
                .0
                .extend(entries.map(|(key, value)| ((space, key), value)));
        }
        model
    }

    pub fn commit(&mut self, changes: &[Change]) -> Result<(), No> {
        let mut next = self.0.clone();
        for (index, change) in (0..).zip(changes.iter().cloned()) {
            match change {
                Change::Insert(space, key, _) if next.contains_key(&(space, key.clone())) => {
                    return Err(No::Exists(index));
                }
                Change::Put(space, key, value) | Change::Insert(space, key, value) => {
                    next.insert((space, key), value);
                }
                Change::Delete(space, key) => _ = next.remove(&(space, key)),
                Change::Drop(space) => next.retain(|place, _| place.0 != space),
            }
        }
        self.0 = next;
        Ok(())
    }

    /// With no regard to its `most_entries` and `most_bytes`.
    fn scan(&self, scan: &Scan) -> Vec<Row> {
        let is_in = |(space, key): &(u64, Bytes)| {
            let is_below = scan.upper.as_ref().is_none_or(|upper| key < upper);
            *space == scan.space && *key >= scan.lower && is_below
        };
        let follow = |value: &Bytes| self.0.get(&(scan.rows?, value.clone())).cloned();
        let entries = self.0.iter().filter(|(place, _)| is_in(place));
        let rows = entries.map(|((_, key), value)| (key.clone(), value.clone(), follow(value)));
        match scan.is_backward {
            true => rows.rev().collect(),
            false => rows.collect(),
        }
    }
}

fn space(rng: &mut Rng) -> u64 {
    rng.choice(SPACES).unwrap()
}

fn key(rng: &mut Rng) -> Bytes {
    match rng.u8(..40) {
        0 => vec![0x7f; rng.choice([5000, 65_536]).unwrap()],
        _ => (0..rng.u8(..4))
            .map(|_| rng.choice([0, 1, 0xff]).unwrap())
            .collect(),
    }
}

pub fn changes(rng: &mut Rng) -> Vec<Change> {
    let value = |rng: &mut Rng| match rng.u8(..10) {
        0..4 => key(rng),
        4..7 => noise(rng.u64(..), rng.usize(..3000)),
        // Around the lengths at which a value is cut.
        7..9 => noise(rng.u64(..), (4096 << rng.u8(..5)) - rng.usize(30..35)),
        _ => noise(rng.u64(..), rng.usize(..300_000)),
    };
    let change = |rng: &mut Rng| match rng.u8(..60) {
        0 => Change::Drop(space(rng)),
        1..15 => Change::Delete(space(rng), key(rng)),
        15..25 => Change::Insert(space(rng), key(rng), value(rng)),
        _ => Change::Put(space(rng), key(rng), value(rng)),
    };
    (0..rng.u8(..6)).map(|_| change(rng)).collect()
}

fn compare_reads(client: &mut Client, model: &Model, rng: &mut Rng) {
    let places: Vec<_> = (0..rng.u8(..6)).map(|_| (space(rng), key(rng))).collect();
    let values: Vec<_> = places.iter().map(|it| model.0.get(it).cloned()).collect();
    assert!(client.get_many(&places, true) == values);
    let found = client.get_many(&places, false);
    assert!(
        found
            .iter()
            .map(Option::is_some)
            .eq(values.iter().map(Option::is_some))
    );

    let scan = Scan {
        space: space(rng),
        is_backward: rng.bool(),
        lower: key(rng),
        upper: rng.bool().then(|| key(rng)),
        rows: rng.bool().then(|| space(rng)),
        most_entries: rng.u32(..12),
        most_bytes: rng.choice([0, u32::MAX]).unwrap(),
    };
    let all = model.scan(&scan);
    let most = scan.most_entries.min(scan.most_bytes).max(1) as usize;
    let expected = (all[..most.min(all.len())].to_vec(), all.len() > most);
    assert!(client.scan(&scan) == expected);
    let entries = model.0.keys().filter(|it| it.0 == scan.space).count();
    let counted = all.len().min(scan.most_entries as usize);
    assert_eq!(client.count(&scan), (counted, entries));
    assert_eq!(client.usage(scan.space)[2], entries as u64);
}

#[test]
fn it_agrees_with_a_map_across_kills() {
    for (seed, quota) in [(1, 16 * MIB), (2, 1024 * MIB)] {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        let mut rig = Rig::new(quota);
        for lane in 0..3 {
            let mut client = rig.client(lane);
            for _ in 0..80 {
                let changes = changes(&mut rng);
                assert_eq!(client.commit(&changes), model.commit(&changes));
                compare_reads(&mut client, &model, &mut rng);
            }
            let used = client.usage(0)[1];
            rig = rig.killed();
            assert!(Model::of(&mut rig.client(0)) == model, "seed {seed}");
            assert_eq!(rig.client(0).usage(0)[1], used);
        }
        // The account is exact: deleting everything brings it back to nothing.
        let deletes = model
            .0
            .into_keys()
            .map(|(space, key)| Change::Delete(space, key));
        let mut client = rig.client(9);
        client.commit(&deletes.collect::<Vec<_>>()).unwrap();
        assert_eq!(client.usage(0), [quota, 0, 0]);
    }
}

#[test]
fn of_racing_inserts_just_one_wins_and_the_losers_leave_nothing() {
    const KEYS: u8 = 40;
    let rig = Rig::new(64 * MIB);
    let race = |racer: u8| {
        let mut client = rig.client(racer.into());
        let mut wins = |&key: &u8| {
            let outcome = client.commit(&[put(1, [key, racer], []), insert(0, [key], [racer])]);
            assert!(matches!(outcome, Ok(()) | Err(No::Exists(1))));
            outcome.is_ok()
        };
        let won = (0..KEYS).filter(&mut wins);
        won.map(|key| vec![key, racer]).collect::<Vec<_>>()
    };
    let mut wins: Vec<Bytes> = thread::scope(|scope| {
        let racers: Vec<_> = (0..8).map(|it| scope.spawn(move || race(it))).collect();
        racers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    wins.sort();
    assert_eq!(wins.len(), usize::from(KEYS));
    let mut client = rig.killed().client(0);
    for space in [0, 1] {
        let stored = client
            .all(space)
            .into_iter()
            .map(|it| [it.0, it.1].concat());
        assert_eq!(stored.collect::<Vec<_>>(), wins);
    }
}

#[test]
fn the_longest_value_fits_and_replies_stay_bounded() {
    let rig = Rig::new(256 * MIB);
    let mut client = rig.client(0);
    let (longest, long) = (noise(1, 64 << 20), noise(2, 3 << 20));
    let mut changes: Vec<_> = (0..3).map(|key| put(0, [key], &long)).collect();
    changes.push(put(1, [], &longest));
    changes.extend((0..20_000u32).map(|key| put(2, key.to_be_bytes(), [1; 100])));
    client.commit(&changes).unwrap();

    assert!(client.get(1, []) == Some(longest));
    assert_eq!(client.usage(2)[2], 20_000);
    let places = [0, 1, 2].map(|key| (0, vec![key]));
    assert!(client.get_many(&places, true) == [Some(long.clone()), Some(long)]);
    let (rows, more) = client.scan(&Scan {
        most_entries: u32::MAX,
        most_bytes: u32::MAX,
        ..Scan::default()
    });
    assert_eq!((rows.len(), more), (2, true));
}
