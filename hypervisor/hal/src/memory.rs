//! Physical addresses, the guest's memory and our own DMA memory.

use alloc::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;
use core::sync::atomic::{AtomicPtr, Ordering, fence};

use zerocopy::{FromBytes, IntoBytes};

pub const PAGE_BYTES: usize = 4096;

/// An address that the guest supplied. Only [`GuestMemory`] may follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestPhys(pub u64);

impl GuestPhys {
    /// Saturates, since the top of the address space is never memory.
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// An address of our own, as a device sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPhys(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the guest named memory that is not its own")]
pub struct NotGuestMemory;

/// The guest's RAM. Another CPU may change it at any moment: read once, then check the copy.
pub trait GuestMemory {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory>;

    fn write(&self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory>;

    /// Replaces an aligned word atomically if it holds `expected`, and says whether it did.
    fn replace(&self, address: GuestPhys, expected: u64, new: u64) -> Result<bool, NotGuestMemory>;

    fn load<T: FromBytes + IntoBytes>(&self, address: GuestPhys) -> Result<T, NotGuestMemory> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }
}

/// The devices that may reach a [`DmaBuffer`], where there is an IOMMU to keep all others out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    /// The management NIC, which reaches nothing else.
    Management,
    /// The root disk's controller. The guest drives it too, and so can read and change all of this.
    Disk,
    /// A fenced instance's NICs, which take no address from the guest.
    Tenant,
}

/// Told of the pages of each pool's buffers: once they are zeroed, and before they are freed.
pub struct DmaWarden {
    pub grant: fn(Pool, Range<u64>),
    pub revoke: fn(Pool, Range<u64>),
}

static WARDEN: AtomicPtr<DmaWarden> = AtomicPtr::new(ptr::null_mut());

impl DmaWarden {
    /// Comes before the first buffer.
    pub fn appoint(&'static self) {
        WARDEN.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
    }

    fn get() -> Option<&'static Self> {
        // SAFETY: it is null, or came from a static reference.
        unsafe { WARDEN.load(Ordering::Acquire).as_ref() }
    }
}

/// Whole zeroed pages for a device to read and write.
///
/// It comes from the heap, which must be mapped at its physical address. Its owner must stop the
/// device before dropping it.
pub struct DmaBuffer {
    start: NonNull<u8>,
    layout: Layout,
    pool: Option<Pool>,
}

// SAFETY: the buffer owns its allocation, like a `Box<[u8]>`.
unsafe impl Send for DmaBuffer {}

impl DmaBuffer {
    /// For the CPUs alone.
    pub fn new(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), PAGE_BYTES).expect("a sane size");
        // An IOMMU grants whole pages, so nothing else may share the last.
        let layout = layout.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) });
        let start = start.unwrap_or_else(|| handle_alloc_error(layout));
        Self {
            start,
            layout,
            pool: None,
        }
    }

    pub fn in_pool(pool: Pool, bytes: usize) -> Self {
        let mut buffer = Self::new(bytes);
        buffer.pool = Some(pool);
        if let Some(warden) = DmaWarden::get() {
            (warden.grant)(pool, buffer.pages());
        }
        buffer
    }

    fn pages(&self) -> Range<u64> {
        let HostPhys(start) = self.address(0);
        start..start + self.layout.size() as u64
    }

    pub fn address(&self, offset: usize) -> HostPhys {
        HostPhys(self.field::<u8>(offset).expose_provenance() as u64)
    }

    /// The bytes of a range that the device is not using now.
    pub fn bytes(&mut self, offset: usize, length: usize) -> &mut [u8] {
        assert!(offset + length <= self.layout.size());
        // SAFETY: the range is inside the allocation, which is initialized and borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr().add(offset), length) }
    }

    /// Reads a value that the device may be writing. Later reads see what it wrote before that.
    pub fn load<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: `field` checks bounds and alignment, and any bytes are a valid `T`.
        let value = unsafe { self.field::<T>(offset).read_volatile() };
        fence(Ordering::Acquire);
        value
    }

    pub fn store<T: IntoBytes>(&mut self, offset: usize, value: T) {
        // SAFETY: `field` checks bounds and alignment, and a `T` has no uninitialized bytes.
        unsafe { self.field::<T>(offset).write_volatile(value) }
    }

    fn field<T>(&self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.layout.size());
        assert!(offset.is_multiple_of(align_of::<T>()));
        self.start.as_ptr().wrapping_add(offset).cast()
    }
}

impl Drop for DmaBuffer {
    fn drop(&mut self) {
        if let (Some(pool), Some(warden)) = (self.pool, DmaWarden::get()) {
            (warden.revoke)(pool, self.pages());
        }
        // SAFETY: allocated in `new` with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}
