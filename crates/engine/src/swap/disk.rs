//! The disk tier: one file of equal slots, of which a page takes one or more.
//!
//! The file has no name, so no other user can open it and the system removes it however the process ends. The index
//! and the checksums stay in memory, where damage to the file cannot reach them.

use std::{
    fs::{self, File},
    hash::Hash,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use lru::LruCache;

pub(super) struct Disk<K, F = File> {
    /// Reads and writes that failed, and pages that came back changed.
    pub errors: u64,
    file: F,
    slot_bytes: u64,
    slots: u64,
    /// Slots from this one up have never been written.
    fresh: u64,
    free: Vec<u64>,
    entries: LruCache<K, Entry>,
}

#[derive(Clone)]
struct Entry {
    slots: Vec<u64>,
    length: usize,
    checksum: blake3::Hash,
}

/// A write past `ulimit -f` would not fail, but end the process with a signal.
pub(super) fn longest_file() -> u64 {
    #[cfg(unix)]
    if let Some(bytes) = rustix::process::getrlimit(rustix::process::Resource::Fsize).current {
        return bytes;
    }
    u64::MAX
}

pub(super) fn private_file(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)
        .map_err(|cause| if folder.is_file() { io::ErrorKind::NotADirectory.into() } else { cause })?;
    let file = tempfile::tempfile_in(folder)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(file)
}

impl<K: Copy + Eq + Hash, F: Read + Write + Seek> Disk<K, F> {
    /// The file never grows past `bytes`.
    pub fn new(file: F, bytes: u64, slot_bytes: u64) -> Self {
        let (slots, entries) = (bytes / slot_bytes, LruCache::unbounded());
        Disk { errors: 0, file, slot_bytes, slots, fresh: 0, free: Vec::new(), entries }
    }

    /// If the file cannot grow, by its own limit or because the disk is full, the page replaces the oldest.
    pub fn keep(&mut self, key: K, contents: &[u8], dropped: &mut Vec<K>) {
        let mut slots = Vec::new();
        for part in contents.chunks(self.slot_bytes as usize) {
            let Some(slot) = self.place(part).or_else(|| self.drop_oldest(dropped).and_then(|()| self.place(part)))
            else {
                self.free.extend(slots);
                return dropped.push(key);
            };
            slots.push(slot);
        }
        self.entries.put(key, Entry { slots, length: contents.len(), checksum: blake3::hash(contents) });
    }

    pub fn refresh(&mut self, key: &K) {
        self.entries.promote(key);
    }

    /// Exactly what was kept, or nothing.
    pub fn fetch(&mut self, key: &K) -> Option<Vec<u8>> {
        let Entry { slots, length, checksum } = self.entries.get(key)?.clone();
        let mut contents = vec![0; length];
        let mut parts = slots.into_iter().zip(contents.chunks_mut(self.slot_bytes as usize));
        let read = parts.try_for_each(|(slot, part)| self.seek(slot)?.read_exact(part));
        if read.is_ok() && blake3::hash(&contents) == checksum {
            return Some(contents);
        }
        self.errors += 1;
        self.forget(key);
        None
    }

    pub fn forget(&mut self, key: &K) {
        self.free.extend(self.entries.pop(key).into_iter().flat_map(|entry| entry.slots));
    }

    /// Writes to a slot that is not in use.
    fn place(&mut self, part: &[u8]) -> Option<u64> {
        let unused = self.free.last().copied().unwrap_or(self.fresh);
        (unused < self.slots && self.write(unused, part)).then(|| {
            self.fresh += u64::from(self.free.pop().is_none());
            unused
        })
    }

    fn drop_oldest(&mut self, dropped: &mut Vec<K>) -> Option<()> {
        let (oldest, entry) = self.entries.pop_lru()?;
        dropped.push(oldest);
        self.free.extend(entry.slots);
        Some(())
    }

    fn write(&mut self, slot: u64, contents: &[u8]) -> bool {
        let written = self.seek(slot).and_then(|file| file.write_all(contents)).is_ok();
        self.errors += u64::from(!written);
        written
    }

    fn seek(&mut self, slot: u64) -> io::Result<&mut F> {
        self.file.seek(SeekFrom::Start(slot * self.slot_bytes)).map(|_| &mut self.file)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn a_full_disk_keeps_the_newest_pages_that_fit() {
        let (mut room, mut dropped) = ([0; 10], Vec::new());
        let mut disk = Disk::new(Cursor::new(&mut room[..]), 100, 4);
        (0..5).for_each(|key| disk.keep(key, &[key; 4], &mut dropped));
        assert_eq!((dropped, disk.errors), (vec![0, 1, 2], 3));
        assert_eq!([2, 3, 4].map(|key| disk.fetch(&key)), [None, Some(vec![3; 4]), Some(vec![4; 4])]);
    }

    #[test]
    fn a_large_page_takes_the_slots_of_several_small_ones() {
        let (mut disk, mut dropped) = (Disk::new(Cursor::new(Vec::new()), 16, 4), Vec::new());
        (0..4).for_each(|key| disk.keep(key, &[key; 4], &mut dropped));
        let large: Vec<u8> = (0..10).collect();
        disk.keep(9, &large, &mut dropped);
        assert_eq!((dropped, disk.fetch(&3), disk.fetch(&9)), (vec![0, 1, 2], Some(vec![3; 4]), Some(large)));
    }

    #[test]
    fn a_page_that_was_changed_or_cut_off_is_not_returned() {
        let mut disk = Disk::new(Cursor::new(Vec::new()), 12, 4);
        (0..3).for_each(|key| disk.keep(key, &[key; 4], &mut Vec::new()));
        disk.file.get_mut()[1] ^= 1;
        disk.file.get_mut().pop();
        assert_eq!(([0, 1, 2].map(|key| disk.fetch(&key)), disk.errors), ([None, Some(vec![1; 4]), None], 2));
    }

    #[cfg(unix)]
    #[test]
    fn the_file_is_private_and_leaves_nothing_to_clean_up() {
        use std::os::unix::fs::MetadataExt;
        let folder = tempfile::tempdir().unwrap();
        let metadata = private_file(&folder.path().join("new")).unwrap().metadata().unwrap();
        assert_eq!((metadata.mode() & 0o777, metadata.nlink()), (0o600, 0));
    }
}
