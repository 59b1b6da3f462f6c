//! A small cache that forgets what was used least recently.

use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::runtime::lock;

/// Entries are shared, so one that is evicted lives until its last call returns. The lock is held
/// only while searching: never while tracing, compiling or running.
pub(crate) struct Cache<T> {
    /// Most recently used last.
    entries: Mutex<Vec<Arc<T>>>,
    capacity: usize,
}

impl<T> Cache<T> {
    pub const fn new(capacity: usize) -> Self {
        Cache { entries: Mutex::new(Vec::new()), capacity }
    }

    /// The most recently used entry that `matches` accepts, and what `matches` returned for it.
    pub fn find<M>(&self, matches: impl Fn(&T) -> Option<M>) -> Option<(Arc<T>, M)> {
        let mut entries = lock(&self.entries);
        let mut newest_first = entries.iter().enumerate().rev();
        let (position, found) = newest_first.find_map(|(i, entry)| Some((i, matches(entry)?)))?;
        entries[position..].rotate_left(1);
        Some((entries[entries.len() - 1].clone(), found))
    }

    /// The most recently used entry that `matches` accepts, or else a new one from `make`.
    pub fn find_or_insert(
        &self,
        matches: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        match self.find(|entry| matches(entry).then_some(())) {
            Some((entry, ())) => Ok(entry),
            None => Ok(self.insert(make()?)),
        }
    }

    pub fn insert(&self, entry: T) -> Arc<T> {
        let entry = Arc::new(entry);
        let mut entries = lock(&self.entries);
        let evicted = (entries.len() == self.capacity).then(|| entries.remove(0));
        entries.push(entry.clone());
        // An entry may hold a user's values, whose destructors must not run under the lock.
        drop((entries, evicted));
        entry
    }

    /// Evicts the entries that `is_obsolete` accepts.
    pub fn evict(&self, is_obsolete: impl Fn(&T) -> bool) {
        let mut entries = lock(&self.entries);
        let evicted: Vec<_> = entries.extract_if(.., |entry| is_obsolete(entry)).collect();
        drop((entries, evicted));
    }

    /// Every entry, the most recently used last.
    pub fn entries(&self) -> Vec<Arc<T>> {
        lock(&self.entries).clone()
    }
}
