//! Memory that another process or a device writes at any time. No reference to it is ever made,
//! other than to an atomic.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use vm_memory::{FileOffset, MmapRegion};

use crate::Fault;

/// A part of a mapping, which it keeps alive.
#[derive(Clone)]
pub struct Area {
    mapping: Arc<MmapRegion>,
    offset: usize,
    length: usize,
}

impl Area {
    /// A file that is too short is refused, since reading past its end would kill the process.
    pub fn map(file: File, offset: u64, length: usize) -> io::Result<Self> {
        let file_bytes = file.metadata()?.len();
        if file_bytes < offset.saturating_add(length as u64) {
            return Err(io::Error::other("shared memory is shorter than was said"));
        }
        Self::whole(MmapRegion::from_file(FileOffset::new(file, offset), length))
    }

    pub fn anonymous(length: usize) -> io::Result<Self> {
        Self::whole(MmapRegion::new(length))
    }

    fn whole(mapping: Result<MmapRegion, vm_memory::mmap::MmapRegionError>) -> io::Result<Self> {
        let mapping = Arc::new(mapping.map_err(io::Error::other)?);
        Ok(Self {
            length: mapping.size(),
            offset: 0,
            mapping,
        })
    }

    pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
        self.bytes().part(offset, length)?;
        Some(Self {
            mapping: self.mapping.clone(),
            offset: self.offset + offset,
            length,
        })
    }

    #[inline]
    pub fn bytes(&self) -> Bytes<'_> {
        Bytes {
            start: self.mapping.as_ptr().wrapping_add(self.offset),
            length: self.length,
            mapping: PhantomData,
        }
    }
}

/// An integer that is loaded and stored in one piece.
pub trait Word: Copy {
    /// # Safety
    /// `at` is aligned, and valid for reads and writes.
    #[doc(hidden)]
    unsafe fn load(at: *mut Self) -> Self;

    /// # Safety
    /// As for `load`.
    #[doc(hidden)]
    unsafe fn store(self, at: *mut Self);
}

macro_rules! words {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Word for $word {
            #[inline]
            unsafe fn load(at: *mut Self) -> Self {
                // SAFETY: the caller's promise.
                Self::from_le(unsafe { <$atomic>::from_ptr(at) }.load(Ordering::Acquire))
            }

            #[inline]
            unsafe fn store(self, at: *mut Self) {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(at) }.store(self.to_le(), Ordering::Release)
            }
        }
    )*};
}

words!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

/// A borrowed range of an [`Area`].
///
/// An offset that a peer chose goes through [`part`](Self::part). The other methods panic at a
/// range that does not fit, as slices do.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    start: *mut u8,
    length: usize,
    mapping: PhantomData<&'a MmapRegion>,
}

impl Bytes<'_> {
    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        (offset <= self.length && length <= self.length - offset).then_some(Self {
            start: self.start.wrapping_add(offset),
            length,
            ..self
        })
    }

    #[inline]
    pub fn at(self, offset: usize, length: usize) -> Self {
        self.part(offset, length).expect("a range that fits")
    }

    pub fn is_aligned(self, to: usize) -> bool {
        self.start.addr().is_multiple_of(to)
    }

    /// Later reads see all that the peer wrote before this word.
    #[inline]
    pub fn load<T: Word>(self, offset: usize) -> T {
        // SAFETY: `word` checks the bounds and the alignment.
        unsafe { T::load(self.word(offset)) }
    }

    /// A peer that sees this word sees all that was written before it.
    #[inline]
    pub fn store<T: Word>(self, offset: usize, value: T) {
        // SAFETY: `word` checks the bounds and the alignment.
        unsafe { value.store(self.word(offset)) }
    }

    #[inline]
    fn word<T>(self, offset: usize) -> *mut T {
        let word = self.at(offset, size_of::<T>()).start.cast::<T>();
        assert!(word.is_aligned());
        word
    }

    /// Reads 16 bytes of any alignment, once: the compiler may not fetch a field again later.
    #[inline]
    pub(crate) fn load_pair(self, offset: usize) -> [u64; 2] {
        #[repr(C, packed)]
        #[derive(Clone, Copy)]
        struct Unaligned(u64);
        let start = self.at(offset, 16).start.cast::<Unaligned>();
        // SAFETY: both are in bounds, need no alignment, and may hold any bits.
        [0, 1].map(|half| u64::from_le(unsafe { start.add(half).read_volatile() }.0))
    }

    #[inline]
    pub fn read(self, offset: usize, into: &mut [u8]) {
        let from = self.at(offset, into.len()).start;
        // SAFETY: the range is in the mapping, to which no slice refers.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn write(self, offset: usize, from: &[u8]) {
        let to = self.at(offset, from.len()).start;
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }

    /// Copies all of it to the start of `to`.
    #[inline]
    pub fn copy_to(self, to: Bytes<'_>) {
        let to = to.at(0, self.length).start;
        // SAFETY: both ranges are in their mappings, and `copy_to` allows them to overlap.
        unsafe { self.start.copy_to(to, self.length) }
    }

    pub fn zero(self) {
        // SAFETY: the range is in the mapping.
        unsafe { self.start.write_bytes(0, self.length) }
    }

    /// Has the cache begin to fetch the line at this offset, which may be anywhere.
    #[inline]
    pub fn prefetch(self, offset: usize) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault, and x86-64 always has SSE.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.start.wrapping_add(offset).cast());
        }
    }

    /// For the kernel, which may use it for as long as the area lives.
    #[inline]
    pub fn io_vector(self) -> libc::iovec {
        libc::iovec {
            iov_base: self.start.cast(),
            iov_len: self.length,
        }
    }
}

/// An area, and the address by which descriptors name its start.
#[derive(Clone)]
pub struct Region {
    pub address: u64,
    pub area: Area,
}

/// All that descriptors may point at. A clone keeps it mapped.
#[derive(Default)]
pub struct Memory(Arc<[Region]>);

impl Clone for Memory {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    /// It is nearly always the same, and then costs no atomic operation.
    #[inline]
    fn clone_from(&mut self, source: &Self) {
        if !Arc::ptr_eq(&self.0, &source.0) {
            *self = source.clone();
        }
    }
}

impl Memory {
    pub fn new(regions: impl IntoIterator<Item = Region>) -> Self {
        Self(regions.into_iter().collect())
    }

    /// One area, at address 0.
    pub fn of(area: Area) -> Self {
        Self::new([Region { address: 0, area }])
    }

    /// The range must lie within one region.
    #[inline]
    pub fn bytes(&self, address: u64, length: usize) -> Result<Bytes<'_>, Fault> {
        let mut regions = self.0.iter();
        let found = regions.find_map(|it| it.area.bytes().part(it.offset_of(address)?, length));
        found.ok_or(Fault::Address)
    }

    pub fn area(&self, address: u64, length: usize) -> Result<Area, Fault> {
        let mut regions = self.0.iter();
        let found = regions.find_map(|it| it.area.part(it.offset_of(address)?, length));
        found.ok_or(Fault::Address)
    }
}

impl Region {
    #[inline]
    fn offset_of(&self, address: u64) -> Option<usize> {
        address.checked_sub(self.address)?.try_into().ok()
    }
}
