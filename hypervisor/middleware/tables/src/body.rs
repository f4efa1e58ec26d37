//! A commit as it was sent: in memory, or in a scratch file if it is too long for that.

use lostwax_module::File;

use crate::error::Error;
use crate::protocol::{Change, Commit, Fields, Invalid, Refusal};

/// How much of a file is read at a time, unless one change is longer.
const WINDOW_BYTES: usize = 1 << 20;

/// Why a request has stopped short.
#[derive(Debug)]
pub enum Stop {
    Refused(Refusal),
    Failed(Error),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Invalid> for Stop {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(invalid.into())
    }
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Body {
    pub head: Commit,
    source: Source,
}

/// The changes start at `Commit::BYTES`.
enum Source {
    Memory(Vec<u8>),
    File(File),
    Lost,
}

impl Body {
    pub fn in_memory(bytes: Vec<u8>) -> Result<Self, Invalid> {
        let head = Commit::read(&mut Fields(&bytes))?;
        let source = Source::Memory(bytes);
        Ok(Self { head, source })
    }

    pub fn in_file(head: Commit, file: File) -> Self {
        let source = Source::File(file);
        Self { head, source }
    }

    /// One whose changes there was no room to keep.
    pub fn lost(head: Commit) -> Self {
        let source = Source::Lost;
        Self { head, source }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Memory(bytes) => Some(bytes),
            Source::File(_) | Source::Lost => None,
        }
    }

    /// Visits each change with its index, for as long as they are sound.
    pub fn each(
        &self,
        mut visit: impl FnMut(u32, Change<'_>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let file = match &self.source {
            Source::File(file) => file,
            Source::Lost => return Err(Refusal::Full.into()),
            Source::Memory(bytes) => {
                let mut fields = Fields(&bytes[Commit::BYTES..]);
                for index in 0..self.head.changes {
                    visit(index, Change::read(&mut fields)?)?;
                }
                return Ok(fields.end()?);
            }
        };
        // The window holds the bytes before `offset`, and those from `start` on are unread.
        let (mut window, mut start, mut offset) = (Vec::new(), 0, Commit::BYTES as u64);
        let mut index = 0;
        while index < self.head.changes {
            let mut fields = Fields(&window[start..]);
            match Change::read(&mut fields) {
                Err(Invalid::Short) if offset < file.length() => {
                    window.drain(..start);
                    let (kept, more) = (window.len(), WINDOW_BYTES as u64);
                    let more = more.min(file.length() - offset);
                    window.resize(kept + more as usize, 0);
                    file.read_at(offset, &mut window[kept..])?;
                    (start, offset) = (0, offset + more);
                }
                change => {
                    visit(index, change?)?;
                    (start, index) = (window.len() - fields.0.len(), index + 1);
                }
            }
        }
        let is_all = start == window.len() && offset == file.length();
        Ok(is_all.then_some(()).ok_or(Invalid::Surplus)?)
    }

    /// Whether it deletes or drops anything.
    pub fn frees(&self) -> bool {
        let mut frees = false;
        let _up_to_any_fault = self.each(|_, change| {
            frees |= matches!(change, Change::Delete(_) | Change::Drop(_));
            Ok(())
        });
        frees
    }
}
