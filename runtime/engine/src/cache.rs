//! A bounded cache of compiled code, shared between threads.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use xlift_hlo::Result;

/// When it is full, the entry that was used longest ago makes room.
pub(crate) struct Cache<K, V> {
    capacity: usize,
    clock: AtomicU64,
    entries: RwLock<FxHashMap<K, Entry<V>>>,
}

struct Entry<V> {
    value: Arc<V>,
    last_use: AtomicU64,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, clock: AtomicU64::new(0), entries: RwLock::default() }
    }

    /// The value for a key. `build` runs outside the lock, so it holds up no other caller, and a failure is not kept.
    pub fn get_or_try<Q>(&self, key: &Q, build: impl FnOnce() -> Result<V>) -> Result<Arc<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let now = self.clock.fetch_add(1, Relaxed);
        if let Some(entry) = self.entries.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            entry.last_use.store(now, Relaxed);
            return Ok(entry.value.clone());
        }
        let value = Arc::new(build()?);
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        if entries.len() >= self.capacity {
            let oldest = entries.values().map(|entry| entry.last_use.load(Relaxed)).min();
            entries.retain(|_, entry| Some(*entry.last_use.get_mut()) != oldest);
        }
        entries.insert(key.to_owned(), Entry { value: value.clone(), last_use: now.into() });
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use xlift_hlo::Error;

    use super::*;

    #[test]
    fn only_the_recently_used_successes_are_kept() {
        let cache = Cache::<u32, &str>::new(2);
        let get = |key, fresh| *cache.get_or_try(&key, || Ok(fresh)).unwrap();
        assert!(cache.get_or_try(&1, || Err(Error::new("failed"))).is_err());
        assert_eq!([get(1, "a"), get(2, "b"), get(1, "-"), get(3, "c")], ["a", "b", "a", "c"]);
        assert_eq!([get(1, "-"), get(2, "rebuilt")], ["a", "rebuilt"]);
    }
}
