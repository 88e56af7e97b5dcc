//! What a cache counts for a serde type, against what the allocator has handed out for it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use seawall::Cache;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Builder;

/// The bytes that the cache counts for the value, beyond those of an empty entry.
fn counted<T: Serialize + Clone + Send + Sync + 'static>(value: T) -> u64 {
    let size = |value: Option<T>| {
        let cache = Cache::serde_builder().not_found_if(|_| false).build().unwrap();
        Builder::new_current_thread().build().unwrap().block_on(cache.set((), value)).unwrap();
        cache.stats().size
    };
    size(Some(value)) - size(None)
}

#[track_caller]
fn is_counted_fairly<T: Serialize + Clone + Send + Sync + 'static>(make: impl Fn() -> T) {
    let mut kept = None;
    let real = allocation_counter::measure(|| kept = Some(make().clone())).bytes_current as u64;
    let counted = counted(make());
    // A table is counted as if it were half empty, and each block as the allocator rounds it up.
    assert!((real * 9 / 10..=real * 4).contains(&counted), "{counted} counted for {real} bytes");
}

#[derive(Clone, Serialize)]
struct Order {
    id: u64,
    paid: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    address: Box<Address>,
    lines: Vec<Line>,
}

#[derive(Clone, Serialize)]
struct Address {
    street: String,
    position: [f64; 2],
}

#[derive(Clone, Serialize)]
enum Line {
    Gap,
    Item { name: String, price: u128, count: u8 },
}

fn order(id: u64) -> Order {
    let item = Line::Item { name: "A teapot".into(), price: 1, count: 1 };
    let address = Box::new(Address { street: "12 Harbour Road".into(), position: [0.0; 2] });
    Order { id, paid: true, note: None, address, lines: vec![Line::Gap, Line::Gap, item] }
}

#[test]
fn structs_and_enums() {
    is_counted_fairly(|| order(1));
    is_counted_fairly(|| Box::new(order(1)));
    is_counted_fairly(|| (0..100).map(order).collect::<Vec<_>>());
    is_counted_fairly(|| (0..100).map(|id| (id == 0).then(|| order(id))).collect::<Vec<_>>());
}

#[test]
fn lists_of_values_that_are_short_when_serialized() {
    is_counted_fairly(|| vec![0u8; 10_000]);
    is_counted_fairly(|| vec![0u64; 10_000]);
    is_counted_fairly(|| vec![(0u8, 0u64); 10_000]);
    is_counted_fairly(|| vec![String::new(); 10_000]);
    is_counted_fairly(|| vec![None::<String>; 10_000]);
    is_counted_fairly(|| vec![vec![0u32]; 10_000]);
}

#[test]
fn maps_and_sets_of_every_size() {
    for size in [4, 12, 29, 57, 100, 897, 5000] {
        is_counted_fairly(|| (0..size).collect::<HashSet<u64>>());
        is_counted_fairly(|| (0..size).collect::<BTreeSet<u64>>());
        is_counted_fairly(|| (0..size).map(|id| (id, order(id))).collect::<HashMap<_, _>>());
        is_counted_fairly(|| (0..size).map(|id| (id.to_string(), id)).collect::<BTreeMap<_, _>>());
    }
}

#[test]
fn json() {
    is_counted_fairly(|| Value::from(vec![0; 10_000]));
    is_counted_fairly(|| Value::from(vec![Value::Null; 10_000]));
    is_counted_fairly(|| Value::from(vec![json!({ "a": 1 }); 1000]));
    is_counted_fairly(
        || json!({ "name": "Ada", "tags": ["a", "b"], "home": { "city": "London" } }),
    );
}

#[test]
fn spare_capacity_is_not_kept() {
    let cache = Cache::serde_builder().build().unwrap();
    let runtime = Builder::new_current_thread().build().unwrap();
    let set = || runtime.block_on(cache.set(0, String::with_capacity(1 << 20))).unwrap();
    assert!(allocation_counter::measure(set).bytes_current < 10_000);
}
