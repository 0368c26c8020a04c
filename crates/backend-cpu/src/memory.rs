//! Large allocations, and sharing them among threads.

use std::{marker::PhantomData, ops::Range};

use bytemuck::Pod;
use lockstep_core::DeviceError;
use memmap2::{MmapMut, MmapOptions};

const HUGE_PAGE: usize = 2 << 20;

/// Bytes of memory that this process could still take, within its container's limit if it has one.
pub fn free_memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's file cache can be reclaimed, so only its processes' own memory counts as taken.
    let contained = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(contained)).filter(|&free| free > 0)
}

/// Zeroed memory that becomes resident as it is touched, in huge pages where the system gives them.
pub struct Region {
    map: MmapMut,
    used: Range<usize>,
}

impl Region {
    /// `purpose` names the allocation if it fails.
    pub fn new(bytes: usize, purpose: &str) -> Result<Self, DeviceError> {
        let failed = |cause| DeviceError::OutOfMemory(format!("{purpose} ({} MiB: {cause})", bytes >> 20));
        let map = MmapOptions::new().len(bytes + HUGE_PAGE).no_reserve_swap().map_anon().map_err(failed)?;
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        // A kernel without transparent huge pages refuses, and that only costs speed.
        #[cfg(target_os = "linux")]
        map.advise_range(memmap2::Advice::HugePage, start, bytes).ok();
        Ok(Region { map, used: start..start + bytes })
    }

    pub fn get<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.map[self.used.clone()])
    }

    pub fn get_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map[self.used.clone()])
    }
}

/// A mutable slice that the tasks of one job divide among themselves.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a> Shared<'a, u8> {
    /// The same bytes as wider numbers.
    ///
    /// # Panics
    /// If they are not aligned for those.
    #[inline(always)]
    pub fn cast<T: Pod>(&self) -> Shared<'a, T> {
        assert!(self.start.cast::<T>().is_aligned());
        Shared { start: self.start.cast(), length: self.length / size_of::<T>(), borrow: PhantomData }
    }
}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Shared { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else may use these elements while the result lives. Bounds are checked.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, length: usize) -> &'a mut [T] {
        assert!(start + length <= self.length);
        // SAFETY: in bounds as just checked, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), length) }
    }

    /// # Safety
    /// Nothing may write these elements while the result lives. Bounds are checked.
    pub unsafe fn read(&self, start: usize, length: usize) -> &'a [T] {
        assert!(start + length <= self.length);
        // SAFETY: in bounds as just checked, and unchanging by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start.add(start), length) }
    }

    /// Writes `values` at every `stride` elements from `start`.
    ///
    /// # Safety
    /// Nothing else may use those elements meanwhile. Bounds are checked.
    #[inline(always)]
    pub unsafe fn scatter(&self, start: usize, stride: usize, values: &[T])
    where
        T: Copy,
    {
        assert!(start + values.len().saturating_sub(1) * stride < self.length);
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: in bounds as just checked, and exclusive by the caller's promise.
            unsafe { self.start.add(start + index * stride).write(value) };
        }
    }
}
