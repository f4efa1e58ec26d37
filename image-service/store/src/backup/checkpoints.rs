//! Checkpoints in a backup, each with all its chunks.

use std::io::{BufRead, Seek, Write};

use super::BackupError;
use super::file::{Base64, Line, Reader, Writer};
use crate::chunk::{self, CHUNK};
use crate::ingest::Ingest;
use crate::manifest::Manifest;
use crate::parallel::WINDOW;
use crate::{Checkpoint, Error, ImageName, Store, checkpoint, document};

/// A checkpoint whose chunks are still coming.
struct Incoming {
    record: String,
    contents: [(Ingest, u64); 3],
}

impl Store {
    pub(super) fn back_up_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        to: &mut Writer<impl Write>,
    ) -> Result<(), BackupError> {
        let [memory, disk, state] = checkpoint.manifests().map(|it| Manifest::load(self, it));
        let manifests = [memory?, disk?, state?];
        let head = Line::Checkpoint {
            record: String::from_utf8_lossy(&document::encode(checkpoint)).into(),
            sizes: manifests.each_ref().map(|manifest| manifest.size),
        };
        to.add(&head).map_err(BackupError::Write)?;
        for (content, manifest) in manifests.iter().enumerate() {
            let entries: Vec<_> = manifest.filled().zip(manifest.digests()).collect();
            for window in entries.chunks(WINDOW) {
                let lines = self.each(window, |&(index, digest)| {
                    let plain = chunk::padded(&self.chunk(digest)?.into_plain());
                    Ok::<_, Error>(Line::Chunk {
                        content,
                        index: index.0,
                        digest,
                        stored: Base64(chunk::encode(&plain)),
                    })
                })?;
                let written = lines.iter().try_for_each(|line| to.add(line));
                written.map_err(BackupError::Write)?;
            }
        }
        Ok(())
    }

    /// For a file that has been checked. Returns those that were missing.
    pub(super) fn restore_checkpoints(
        &self,
        file: &mut (impl BufRead + Seek),
    ) -> Result<Vec<ImageName>, BackupError> {
        file.rewind().map_err(BackupError::Read)?;
        let mut reader = Reader::begin(file)?;
        let (mut restored, mut incoming) = (Vec::new(), None::<Incoming>);
        loop {
            let line = reader.next()?;
            if !matches!(line, Some(Line::Chunk { .. }))
                && let Some(whole) = incoming.take()
            {
                restored.extend(self.put_back(whole, reader.damaged())?);
            }
            match line {
                None => return Ok(restored),
                Some(Line::Checkpoint { record, sizes }) => {
                    let [memory, disk, state] =
                        sizes.map(|size| self.ingest().map(|it| (it, size)));
                    let contents = [memory?, disk?, state?];
                    incoming = Some(Incoming { record, contents });
                }
                Some(Line::Chunk {
                    content,
                    index,
                    digest,
                    stored,
                }) => {
                    let to = incoming
                        .as_mut()
                        .and_then(|it| it.contents.get_mut(content));
                    let (Some((to, _)), Some(sound)) = (to, chunk::decode(digest, stored.0)) else {
                        return Err(reader.damaged());
                    };
                    to.write(index.saturating_mul(CHUNK), &sound.into_plain())?;
                }
                Some(_) => {}
            }
        }
    }

    fn put_back(
        &self,
        Incoming { record, contents }: Incoming,
        damaged: BackupError,
    ) -> Result<Option<ImageName>, BackupError> {
        let saved: Checkpoint = document::decode("a checkpoint", record.as_bytes())?;
        let [memory, disk, state] = contents.map(|(ingest, size)| ingest.finish(size));
        let contents = [memory?, disk?, state?];
        if contents.each_ref().map(|it| it.digest) != saved.manifests() {
            return Err(damaged);
        }
        let key = checkpoint::key(&saved.name);
        let name = || match self.backend.read(&key)? {
            Some(stored) if document::check(&key, &stored.bytes).is_ok() => Ok(false),
            stored => self
                .backend
                .write(&key, record.as_bytes(), stored.as_ref().into()),
        };
        let is_new = self.publish(&contents, &mut |_, _| {}, name)?;
        Ok(is_new.then_some(saved.name))
    }
}
