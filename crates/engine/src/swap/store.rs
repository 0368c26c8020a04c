//! The two tiers. A page enters host memory, moves to the disk when it is the least recently used, and is dropped from
//! there in the same way.

use std::hash::Hash;

use lru::LruCache;

use super::disk::Disk;

pub(super) struct Store<K> {
    /// Keys that were given up, for the owner to take.
    pub dropped: Vec<K>,
    host: LruCache<K, Vec<u8>>,
    host_bytes: u64,
    host_limit: u64,
    disk: Option<Disk<K>>,
}

impl<K: Copy + Eq + Hash> Store<K> {
    pub fn new(host_limit: u64, disk: Option<Disk<K>>) -> Self {
        Store { dropped: Vec::new(), host: LruCache::unbounded(), host_bytes: 0, host_limit, disk }
    }

    pub fn keep(&mut self, key: K, contents: Vec<u8>) {
        self.forget(&key);
        self.host_bytes += contents.len() as u64;
        self.host.put(key, contents);
        while self.host_bytes > self.host_limit
            && let Some((oldest, contents)) = self.host.pop_lru()
        {
            self.host_bytes -= contents.len() as u64;
            match &mut self.disk {
                Some(disk) => disk.keep(oldest, &contents, &mut self.dropped),
                None => self.dropped.push(oldest),
            }
        }
    }

    pub fn refresh(&mut self, key: &K) {
        self.host.promote(key);
        self.disk.iter_mut().for_each(|disk| disk.refresh(key));
    }

    pub fn fetch(&mut self, key: &K) -> Option<Vec<u8>> {
        self.host.get(key).cloned().or_else(|| self.disk.as_mut()?.fetch(key))
    }

    pub fn forget(&mut self, key: &K) {
        self.host_bytes -= self.host.pop(key).map_or(0, |contents| contents.len() as u64);
        self.disk.iter_mut().for_each(|disk| disk.forget(key));
    }

    pub fn errors(&self) -> u64 {
        self.disk.as_ref().map_or(0, |disk| disk.errors)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn whatever_is_not_reported_dropped_comes_back_and_both_caps_hold() {
        let mut random = fastrand::Rng::with_seed(5);
        for (host, disk) in [(0, 70), (70, 0), (40, 70)] {
            let file = tempfile::tempfile().unwrap();
            let mut store = Store::new(host, (disk > 0).then(|| Disk::new(file.try_clone().unwrap(), disk, 8)));
            let (mut kept, mut most) = (HashMap::new(), 0);
            for _ in 0..3000 {
                let (key, contents) = (random.u8(..24), random.u64(..).to_le_bytes().to_vec());
                match random.u8(..8) {
                    0 => drop((store.forget(&key), kept.remove(&key))),
                    1 => store.refresh(&key),
                    2..5 => assert_eq!(store.fetch(&key).as_ref(), kept.get(&key)),
                    _ => drop((store.keep(key, contents.clone()), kept.insert(key, contents))),
                }
                store.dropped.drain(..).for_each(|key| assert!(kept.remove(&key).is_some()));
                most = most.max(kept.len() as u64);
            }
            assert!(most == host / 8 + disk / 8 && file.metadata().unwrap().len() <= disk);
        }
    }
}
