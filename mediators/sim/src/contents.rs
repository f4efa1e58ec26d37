//! A disk's bytes, as runs that share their memory. Terabytes are cheap to hold and to copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use lostwax_hal::Span;

/// What the last tenant left behind.
pub const GARBAGE: u8 = 0xDB;

/// What is left of one write.
#[derive(Clone)]
pub struct Run {
    pub span: Span,
    /// The whole write's offset and bytes. Zeros have none.
    source: Option<(u64, Arc<[u8]>)>,
}

impl Run {
    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        Self {
            span: Span::new(offset, bytes.len() as u64),
            source: Some((offset, bytes.into())),
        }
    }

    pub fn zeros(span: Span) -> Self {
        Self { span, source: None }
    }

    /// The part between two offsets on the disk.
    pub fn clip(&self, start: u64, end: u64) -> Self {
        let (start, end) = (start.max(self.span.offset), end.min(self.span.end()));
        Self {
            span: Span::new(start, end.saturating_sub(start)),
            source: self.source.clone(),
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        let (origin, bytes) = self.source.as_ref()?;
        Some(&bytes[(self.span.offset - origin) as usize..][..self.span.length as usize])
    }
}

/// Where nothing was put, it holds [`GARBAGE`].
#[derive(Clone, Default)]
pub struct Contents(BTreeMap<u64, Run>);

impl Contents {
    pub fn put(&mut self, run: Run) {
        self.remove(run.span);
        self.insert(run);
    }

    pub fn remove(&mut self, span: Span) {
        for run in self.touching(span).cloned().collect::<Vec<_>>() {
            self.0.remove(&run.span.offset);
            self.insert(run.clip(0, span.offset));
            self.insert(run.clip(span.end(), u64::MAX));
        }
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.0.values()
    }

    pub fn read(&self, span: Span) -> Vec<u8> {
        let mut bytes = vec![GARBAGE; span.length as usize];
        for run in self.touching(span) {
            let run = run.clip(span.offset, span.end());
            let place = &mut bytes[(run.span.offset - span.offset) as usize..];
            match run.bytes() {
                Some(found) => place[..found.len()].copy_from_slice(found),
                None => place[..run.span.length as usize].fill(0),
            }
        }
        bytes
    }

    pub fn is_zero(&self, span: Span) -> bool {
        let runs = self.touching(span);
        let zeros = runs
            .map(|run| run.clip(span.offset, span.end()))
            .filter(|run| run.bytes().is_none_or(|b| *b == vec![0; b.len()]));
        zeros.map(|run| run.span.length).sum::<u64>() == span.length
    }

    fn touching(&self, span: Span) -> impl Iterator<Item = &Run> {
        let earlier = self.0.range(..span.end()).rev().map(|(_, run)| run);
        earlier.take_while(move |run| run.span.end() > span.offset)
    }

    fn insert(&mut self, run: Run) {
        if run.span.length > 0 {
            self.0.insert(run.span.offset, run);
        }
    }
}
