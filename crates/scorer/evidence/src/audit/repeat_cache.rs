//! Detects audit entries that repeat what an earlier entry of the same UTC day said. A controller sends many status
//! updates per generation, all with the same spec, so only the first has to be parsed.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use understudy_core::Time;

/// The cache is cleared at this size. The only cost of a cache miss is a duplicate fact, which is dropped later.
const MAX_CACHE_ENTRIES: usize = 50_000;

/// Maps the hash of a key and a day to the key's earliest time on that day. Clones share the same map.
#[derive(Clone, Default)]
pub struct RepeatCache(Arc<Mutex<HashMap<u64, Time>>>);

impl RepeatCache {
    /// Returns true if `key` was inserted with a time on the day of `time` that is not later than `time`.
    pub fn is_repeat(&self, key: impl Hash, time: Time) -> bool {
        let first_times = self.0.lock().expect("the repeat cache mutex is not poisoned");
        first_times
            .get(&first_times.hasher().hash_one((key, time.date_naive())))
            .is_some_and(|first_time| *first_time <= time)
    }

    /// Records that `key` occurred at `time`. Returns false if that is a repeat.
    pub fn insert(&self, key: impl Hash, time: Time) -> bool {
        let mut first_times = self.0.lock().expect("the repeat cache mutex is not poisoned");
        if first_times.len() >= MAX_CACHE_ENTRIES {
            first_times.clear();
        }
        let hash = first_times.hasher().hash_one((key, time.date_naive()));
        let first_time = first_times.entry(hash).or_insert(Time::MAX_UTC);
        std::mem::replace(first_time, time.min(*first_time)) > time
    }
}
