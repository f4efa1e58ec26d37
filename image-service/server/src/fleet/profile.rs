//! Recording a deployment's first boot, and serving its image's boot profile.

use lostwax_wire::{Blob, MAX_PROFILE_CHUNKS, MAX_TRACE_CHUNKS, Profile, State, encode_profile};

use super::{Error, Member};

impl Member {
    /// What a boot that starts now is to do. Only a first boot records: later ones start from what
    /// the tenant has made of the disk.
    pub(super) fn plan_profile(&self) -> Profile {
        let lifecycle = self.read(|record| record.lifecycle.clone());
        if !lifecycle.boot_profile() || lifecycle.state() > State::Streaming {
            return Profile::None;
        }
        match self.stored_profile() {
            Some(_) => Profile::Fetch,
            None if lifecycle.state() == State::New => {
                *self.recording.lock() = Some(Vec::new());
                Profile::Record
            }
            None => Profile::None,
        }
    }

    pub fn profile(&self) -> Blob {
        Blob::encode(&encode_profile(&self.stored_profile().unwrap_or_default()))
    }

    /// Takes a part of a recording, if one was asked for and the part leaves no gap in it.
    pub fn trace(&self, start: u32, chunks: &[u32], last: bool) -> Result<(), Error> {
        let mut slot = self.recording.lock();
        let streamed = self.read(|record| record.lifecycle.state()) != State::New;
        let Some(recording) = slot.as_mut().filter(|_| streamed) else {
            return Ok(());
        };
        let Some(repeated) = recording.len().checked_sub(start as usize) else {
            return Ok(());
        };
        recording.extend(chunks.iter().take(MAX_TRACE_CHUNKS).skip(repeated));
        recording.truncate(MAX_PROFILE_CHUNKS);
        if last {
            let record = self.read(Clone::clone);
            if self.replica.store.keep_profile(&record, recording)? {
                tracing::info!(image = %record.image, deployment = %self.id, "recorded a boot profile");
            }
            *slot = None;
        }
        Ok(())
    }

    /// A profile that cannot be read stops no boot.
    fn stored_profile(&self) -> Option<Vec<u32>> {
        let stored = self.replica.store.profile(&self.read(Clone::clone));
        stored.inspect_err(|error| self.complain(error)).ok()?
    }
}
