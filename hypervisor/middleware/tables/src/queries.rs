//! Answers the requests that only read, each from one state of the store.

use crate::error::Error;
use crate::protocol::{Count, ENOUGH_REPLY_BYTES, Get, Items, MOST_KEY_BYTES, Scan, Space};
use crate::reply::{Reply, Starved};
use crate::store::{Entry, SpaceView, View};

pub enum Halt {
    Starved,
    Failed(Error),
}

impl From<Starved> for Halt {
    fn from(_: Starved) -> Self {
        Self::Starved
    }
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn get(view: &View, get: &Get<'_>, reply: &mut Reply) -> Result<(), Halt> {
    reply.put(0u32.to_le_bytes())?;
    let mut answered = 0u32;
    let mut last: Option<SpaceView<'_>> = None;
    for place in get.places.clone() {
        let space = match last.take_if(|it| it.name() == place.space) {
            Some(space) => space,
            None => view.space(place.space)?,
        };
        look_up(&space, place.key, get.wants_values, reply)?;
        last = Some(space);
        answered += 1;
        if reply.length() > ENOUGH_REPLY_BYTES {
            break;
        }
    }
    reply.amend(0, &answered.to_le_bytes());
    Ok(())
}

pub fn scan(view: &View, scan: &Scan<'_>, reply: &mut Reply) -> Result<(), Halt> {
    reply.put([0; 5])?;
    let space = view.space(scan.space)?;
    let rows = scan.rows.map(|rows| view.space(rows)).transpose()?;
    let Some(mut range) = space.range(scan.bounds)? else {
        return Ok(());
    };
    let enough_bytes = reply.length() + ENOUGH_REPLY_BYTES.min(scan.most_bytes as usize);
    let mut entries = 0u32;
    while let Some(found) = match scan.is_backward {
        true => range.next_back(),
        false => range.next(),
    } {
        if entries > 0 && (entries >= scan.most_entries || reply.length() >= enough_bytes) {
            reply.amend(0, &[true.into()]);
            break;
        }
        let (key, stored) = found?;
        reply.put((key.value().len() as u32).to_le_bytes())?;
        reply.put(key.value())?;
        let entry = Entry::parse(stored.value())?;
        put_value(&space, entry, reply)?;
        match &rows {
            Some(_) if entry.length() > MOST_KEY_BYTES => reply.put([false.into()])?,
            Some(rows) => look_up(rows, &space.value(entry)?, true, reply)?,
            None => {}
        }
        entries += 1;
    }
    reply.amend(1, &entries.to_le_bytes());
    Ok(())
}

pub fn count(view: &View, count: &Count<'_>, reply: &mut Reply) -> Result<(), Halt> {
    let space = view.space(count.space)?;
    let range = space.range(count.bounds)?.into_iter().flatten();
    let mut range = range.take(count.most as usize);
    let counted = range.try_fold(0u32, |counted, it| it.map(|_| counted + 1))?;
    reply.put(counted.to_le_bytes())?;
    Ok(reply.put(space.entries()?.to_le_bytes())?)
}

pub fn usage(view: &View, spaces: &Items<'_, Space>, reply: &mut Reply) -> Result<(), Halt> {
    for space in spaces.clone() {
        reply.put(view.space(space)?.entries()?.to_le_bytes())?;
    }
    Ok(())
}

fn look_up(
    space: &SpaceView<'_>,
    key: &[u8],
    wants_value: bool,
    reply: &mut Reply,
) -> Result<(), Halt> {
    let found = space.get(key)?;
    reply.put([found.is_some().into()])?;
    match found {
        Some(stored) if wants_value => put_value(space, Entry::parse(stored.value())?, reply),
        _ => Ok(()),
    }
}

fn put_value(space: &SpaceView<'_>, entry: Entry<'_>, reply: &mut Reply) -> Result<(), Halt> {
    reply.put((entry.length() as u32).to_le_bytes())?;
    Ok(space.append(entry, reply.room_for(entry.length())?)?)
}
