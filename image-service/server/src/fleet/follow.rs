//! Keeping the copies of records up to date, with one read a round however many there are.

use std::time::{Duration, Instant};

use lostwax_store::News;

use super::{Fleet, StoreError};

/// A record that is in use is read this often whatever the list of changes says, because a writer
/// may die between its change and its announcement.
const DISTRUST: Duration = Duration::from_secs(60);
const DISTRUSTED_PER_ROUND: usize = 32;

impl Fleet {
    /// Marks the copies that have changed, and confirms the rest.
    pub(super) fn hear_news(&self) -> Result<(), StoreError> {
        let (mut cursor, began) = (self.cursor.lock(), Instant::now());
        let news = self.replica.store.changes(&mut cursor)?;
        let now = Some(Instant::now());
        if !matches!(&news, News::Of(ids) if ids.is_empty()) {
            self.roll.write().last_news = now;
        }
        for member in self.members() {
            let mut known = member.known.lock();
            match &news {
                News::Of(ids) if !ids.contains(&member.id) => known.confirm(began),
                _ => known.changed = now,
            }
        }
        self.sweep();
        Ok(())
    }

    /// Tells whether any deployment is still followed.
    pub(super) fn follow_round(&self) -> Result<bool, StoreError> {
        let (mut followed, now) = (self.members(), Instant::now());
        followed.retain(|member| member.known.lock().is_followed(now));
        if followed.is_empty() {
            self.sweep();
            return Ok(false);
        }
        self.hear_news()?;
        let (mut due, mut rest): (Vec<_>, Vec<_>) = followed
            .into_iter()
            .partition(|member| member.known.lock().is_outdated());
        rest.retain(|member| now - member.known.lock().read >= DISTRUST);
        rest.sort_by_cached_key(|member| member.known.lock().read);
        due.extend(rest.into_iter().take(DISTRUSTED_PER_ROUND));
        self.replica.for_each(due, |member| {
            let began = Instant::now();
            // A record that cannot be read may say anything, so its lease is left to run out.
            let outdate = |_: &_| member.known.lock().changed = Some(began);
            member.refresh().inspect_err(outdate).map(drop)
        })?;
        Ok(true)
    }
}
