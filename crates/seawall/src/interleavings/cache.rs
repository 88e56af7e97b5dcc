use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use shuttle::future::block_on;

use super::{explore, together};
use crate::policy::cache::Cache;

const TAG: &str = "tag";

/// One row of a database, and a cache of it.
struct Row {
    cache: Cache<u8, u32>,
    version: Arc<AtomicU32>,
    loads: Arc<AtomicU32>,
}

impl Row {
    fn new() -> Self {
        let cache = Cache::builder().max_size(1 << 16).tags_by(|_, _| [TAG]);
        Self { cache: cache.build().unwrap(), version: Arc::default(), loads: Arc::default() }
    }

    fn read(&self) -> u32 {
        let (version, loads) = (self.version.clone(), self.loads.clone());
        let load = async move || {
            loads.fetch_add(1, SeqCst);
            let found = version.load(SeqCst);
            shuttle::thread::yield_now();
            Ok::<_, Infallible>(found)
        };
        *block_on(self.cache.get_or_load(0, load)).unwrap()
    }
}

/// Two callers read while the row is written and `outdate` tells the cache.
fn race(outdate: fn(&Cache<u8, u32>)) {
    let (row, outdated_below) = (Row::new(), AtomicU32::new(0));
    let read = || {
        let oldest_allowed = outdated_below.load(SeqCst);
        assert!(row.read() >= oldest_allowed, "an invalidated value was served");
    };
    let write = || {
        row.version.store(1, SeqCst);
        outdate(&row.cache);
        outdated_below.store(1, SeqCst);
        read();
    };
    together([&read, &read, &write]);
    read();
    assert_eq!(row.cache.stats().loading, 0);
}

#[test]
fn no_load_outlives_the_invalidation_of_its_key() {
    explore(|_| race(|cache| block_on(cache.invalidate(0)).unwrap()));
}

#[test]
fn no_load_outlives_the_invalidation_of_a_tag_that_it_turns_out_to_have() {
    explore(|_| race(|cache| block_on(cache.invalidate_tag(TAG)).unwrap()));
}

#[test]
fn no_load_outlives_a_clearing() {
    explore(|_| race(|cache| block_on(cache.clear()).unwrap()));
}

#[test]
fn no_load_outlives_a_value_that_is_set() {
    explore(|_| race(|cache| block_on(cache.set(0, 1)).unwrap()));
}

#[test]
fn callers_of_a_cold_key_make_one_load() {
    explore(|_| {
        let row = Row::new();
        together([&|| row.read(); 3]);
        assert_eq!(row.loads.load(SeqCst), 1);
    });
}

#[test]
fn batches_that_cross_load_each_key_once_and_do_not_wait_for_each_other() {
    explore(|_| {
        let (cache, loads) =
            (Cache::builder().max_size(1 << 16).build().unwrap(), AtomicU32::new(0));
        let read = |keys: [u8; 2]| {
            let load = async |missing: Vec<u8>| {
                loads.fetch_add(missing.len() as u32, SeqCst);
                shuttle::thread::yield_now();
                Ok::<_, Infallible>(missing.into_iter().map(|key| (key, key)))
            };
            let rows = block_on(cache.get_many_or_load_scoped(keys, load)).unwrap();
            assert_eq!([*rows[0], *rows[1]], keys.map(Some));
        };
        together([&|| read([0, 1]), &|| read([1, 0])]);
        assert_eq!((loads.load(SeqCst), cache.stats().loading), (2, 0));
    });
}
