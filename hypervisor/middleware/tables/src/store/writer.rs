//! The one writer: groups of commits, checkpoints, and recovery.

use lostwax_module::Folder;
use redb::{Durability, ReadTransaction, ReadableDatabase, WriteTransaction};

use super::edit::Edit;
use super::journal::Journal;
use super::lanes::Lanes;
use super::pages::Pages;
use super::schema::{LANES, STATE, State};
use super::{Outcome, Slot, files};
use crate::body::{Body, Stop};
use crate::error::{Error, Result};
use crate::protocol::Refusal;

/// A database up to this length has every page checked at each start. A longer one has only after a
/// crash: the guest would wait for it at each upgrade.
const QUICKLY_CHECKED_BYTES: u64 = 64 << 20;
/// Of looking for room. Each may take twice as much as the last.
const ROUNDS: u32 = 12;

/// How a transaction has ended. All but the first have left the store as it was.
enum Verdict {
    Written,
    /// For the commit of this index.
    Refused(usize, Refusal),
    NoRoom,
}

pub struct Writer {
    folder: Folder,
    database: Slot,
    pages: Pages,
    journal: Journal,
    state: State,
    lanes: Lanes,
    /// What was used when the host's disk took the reserve. Until that is back, the guest may refill
    /// what it deletes, but not the room that deletes need.
    ceiling: Option<u64>,
}

impl Writer {
    pub fn open(folder: &Folder, database: Slot) -> Result<Self> {
        let files = files::open(folder)?;
        let mut writer = Self {
            folder: folder.clone(),
            database,
            pages: Pages::new(folder, files.database, files.reserve),
            journal: Journal::new(files.journal),
            state: State::default(),
            lanes: Lanes::default(),
            ceiling: None,
        };
        if files.are_new {
            writer.create()?;
        } else {
            writer
                .recover(folder.has_crashed() || writer.pages.length() <= QUICKLY_CHECKED_BYTES)?;
        }
        writer.lanes = Lanes::load(&writer.begin_read()?)?;
        writer.pages.has_reserve();
        Ok(writer)
    }

    fn create(&mut self) -> Result<()> {
        *self.database.write() = Some(self.pages.open(false)?);
        let transaction = self.begin_write()?;
        transaction.open_table(LANES)?;
        self.checkpoint(transaction, State::default())?;
        files::finish(&self.folder)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn take_claim(&mut self, claim: u64) -> Result<Outcome> {
        let verdict = self.persist(
            || true,
            |writer| {
                let transaction = writer.begin_write()?;
                transaction.open_table(LANES)?.retain(|_, _| false)?;
                let state = State {
                    claim: Some(claim),
                    ..writer.next_state()
                };
                writer.checkpoint(transaction, state)?;
                Ok(Verdict::Written)
            },
        )?;
        if !matches!(verdict, Verdict::Written) {
            return Ok(Err(Refusal::Full));
        }
        self.lanes = Lanes::default();
        Ok(Ok(()))
    }

    /// In one transaction if all goes well. A refusal spoils the transaction, so the commits before it
    /// are then written by themselves, and it is judged again at the head of the next.
    pub fn write(&mut self, commits: &[Body]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::with_capacity(commits.len());
        let (mut width, mut is_crowded) = (commits.len(), false);
        while let rest @ [first, ..] = &commits[outcomes.len()..] {
            if let Some(outcome) = self.lanes.recall(first.head) {
                outcomes.push(outcome);
                continue;
            }
            let group = self.group(rest, if is_crowded { 1 } else { width });
            let frees = || group.len() == 1 && first.frees();
            let (done, outcome) = match self.persist(frees, |writer| writer.attempt(group))? {
                Verdict::Written => (group, Ok(())),
                Verdict::Refused(0, refusal) => (&group[..1], Err(refusal)),
                Verdict::NoRoom if group.len() == 1 => (group, Err(Refusal::Full)),
                Verdict::Refused(index, _) => {
                    width = index;
                    continue;
                }
                Verdict::NoRoom => {
                    is_crowded = true;
                    continue;
                }
            };
            for commit in done {
                self.lanes.note(commit.head, outcome);
                outcomes.push(outcome);
            }
            width = commits.len();
        }
        Ok(outcomes)
    }

    /// The first commits, for as long as each is new and alone on its lane.
    fn group<'a>(&self, commits: &'a [Body], most: usize) -> &'a [Body] {
        let joins = |&(index, commit): &(usize, &Body)| {
            let shares_lane = |other: &Body| other.head.lane == commit.head.lane;
            self.lanes.recall(commit.head).is_none() && !commits[..index].iter().any(shares_lane)
        };
        &commits[..commits
            .iter()
            .enumerate()
            .take(most)
            .take_while(joins)
            .count()]
    }

    fn attempt(&mut self, group: &[Body]) -> Result<Verdict> {
        let quota = self.folder.quota();
        self.ceiling = match self.pages.has_reserve() {
            true => None,
            false => self.ceiling.or(Some(self.state.used)),
        };
        let mut transaction = self.begin_write()?;
        let mut edit = Edit::new(&transaction, self.state.used)?;
        for (index, commit) in group.iter().enumerate() {
            match edit.apply(commit, self.ceiling.map_or(quota, |it| it.min(quota))) {
                Ok(()) => {}
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Refused(refusal)) => {
                    drop(edit);
                    transaction.abort()?;
                    return Ok(Verdict::Refused(index, refusal));
                }
            }
        }
        let state = State {
            used: edit.used,
            ..self.next_state()
        };
        let (changes, has_dropped) = (edit.changes, edit.has_dropped);
        drop(edit);
        // A dropped space's pages are free only after a checkpoint, and it could be slow to replay.
        // Without the reserve, the journal might promise what no checkpoint has room for.
        let skips_journal = has_dropped || self.ceiling.is_some();
        if skips_journal || !self.journal.append(group, changes, &state, quota)? {
            self.checkpoint(transaction, state)?;
        } else {
            state.save(&mut transaction.open_table(STATE)?)?;
            transaction.set_durability(Durability::None)?;
            transaction.commit()?;
            self.state = state;
        }
        Ok(Verdict::Written)
    }

    fn checkpoint(&mut self, mut transaction: WriteTransaction, mut state: State) -> Result<()> {
        state.epoch = getrandom::u64().map_err(std::io::Error::from)?;
        state.save(&mut transaction.open_table(STATE)?)?;
        transaction.set_quick_repair(true);
        transaction.commit()?;
        self.journal.rewind();
        self.state = state;
        Ok(())
    }

    /// Repeats a transaction for as long as room can be found for it. Any other failure is final.
    fn persist(
        &mut self,
        frees: impl Fn() -> bool,
        mut attempt: impl FnMut(&mut Self) -> Result<Verdict>,
    ) -> Result<Verdict> {
        let (before, mut has_hope) = (self.state, true);
        for round in 0..ROUNDS {
            let error = match attempt(self) {
                Ok(verdict) => return Ok(verdict),
                Err(error) => error,
            };
            *self.database.write() = None;
            if !self.pages.is_cramped() {
                return Err(error);
            }
            // The recovery's checkpoint frees pages, so the first round takes nothing extraordinary.
            let used = (round > 0 && frees()).then_some(before.used);
            has_hope &= self.pages.stretch(round, used)? || round == 0;
            self.recover(false)?;
            // It may have run out of room only after it had become durable.
            if self.state.sequence > before.sequence {
                return Ok(Verdict::Written);
            } else if !has_hope {
                break;
            }
        }
        Ok(Verdict::NoRoom)
    }

    /// Opens the database, with every commit that has been answered. Readers are kept out until then.
    fn recover(&mut self, checks_all: bool) -> Result<()> {
        for round in 0..ROUNDS {
            self.pages.allow_for_journal(self.journal.length());
            let database = self.pages.open(checks_all && round == 0);
            match database.and_then(|database| self.replay(&database).map(|()| database)) {
                Ok(database) => {
                    *self.database.write() = Some(database);
                    return Ok(());
                }
                Err(error) if !self.pages.is_cramped() => return Err(error),
                // What has been answered must fit, whatever the quota has become.
                Err(_) if self.pages.stretch(round, Some(self.pages.length()))? => {}
                Err(_) => break,
            }
        }
        Err(Error::NoRoom)
    }

    fn replay(&mut self, database: &redb::Database) -> Result<()> {
        self.state = State::load(&database.begin_read()?.open_table(STATE)?)?;
        self.journal.rewind();
        let groups = self.journal.read(self.state.epoch)?;
        if groups.is_empty() {
            return Ok(());
        }
        let (transaction, mut state) = (database.begin_write()?, self.state);
        let mut edit = Edit::new(&transaction, state.used)?;
        let misfit = || Error::damaged("the journal does not fit the database");
        // redb makes everything durable when it is closed in good order.
        for (sequence, group) in groups.iter().filter(|it| it.0 > self.state.sequence) {
            state.sequence += 1;
            if *sequence != state.sequence {
                return Err(misfit());
            }
            for commit in group {
                edit.apply(commit, u64::MAX).map_err(|stop| match stop {
                    Stop::Failed(error) => error,
                    Stop::Refused(_) => misfit(),
                })?;
            }
        }
        state.used = edit.used;
        drop(edit);
        self.checkpoint(transaction, state)
    }

    fn next_state(&self) -> State {
        State {
            sequence: self.state.sequence + 1,
            ..self.state
        }
    }

    fn begin_read(&self) -> Result<ReadTransaction> {
        let database = self.database.read();
        Ok(database.as_ref().ok_or(Error::Closed)?.begin_read()?)
    }

    fn begin_write(&self) -> Result<WriteTransaction> {
        self.pages.allow_for_journal(self.journal.length());
        let database = self.database.read();
        Ok(database.as_ref().ok_or(Error::Closed)?.begin_write()?)
    }
}
