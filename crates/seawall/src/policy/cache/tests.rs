//! The cache against a model that is a map with expiry times.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use proptest::{collection::vec, prelude::*};
use tokio::time::advance;

use super::{Cache, Cached};
use crate::util::testing::{paused, seeded};

const TTL: u64 = 100;
const STALE_IF_ERROR: u64 = 50;

#[derive(Clone, Debug)]
enum Step {
    GetMany { keys: Vec<u8>, origin_is_up: bool },
    InvalidateMany(Vec<u8>),
    Get { key: u8, origin_is_up: bool },
    Set(u8),
    Invalidate(u8),
    InvalidateTag(u8),
    Clear,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..6u8, any::<bool>()).prop_map(|(key, origin_is_up)| Step::Get { key, origin_is_up }),
        6 => (vec(0..6u8, 0..5), any::<bool>()).prop_map(|(keys, origin_is_up)| Step::GetMany { keys, origin_is_up }),
        1 => vec(0..6u8, 0..3).prop_map(Step::InvalidateMany),
        2 => (0..6u8).prop_map(Step::Set),
        2 => (0..6u8).prop_map(Step::Invalidate),
        1 => (0..2u8).prop_map(Step::InvalidateTag),
        1 => Just(Step::Clear),
        4 => (0..80u64).prop_map(Step::Wait),
    ]
}

async fn compare(steps: Vec<Step>) {
    let ms = Duration::from_millis;
    let cache =
        Cache::builder().default_ttl(ms(TTL)).stale_if_error(ms(STALE_IF_ERROR)).jitter(0.0);
    let cache = cache.tags_by(|key: &u8, _| [(key % 2).to_string()]).build().unwrap();
    let (mut model, mut now) = (HashMap::<u8, (usize, u64)>::new(), 0);
    let mut failed = HashSet::new();

    for (value, step) in steps.into_iter().enumerate() {
        let mut expect = |key, origin_is_up| match model.get(&key) {
            Some(&(old, stored)) if now < stored + TTL => Some((old, false)),
            // The pause after a failure is longer than the stale window.
            Some(&(old, stored))
                if failed.contains(&(key, old)) && now < stored + TTL + STALE_IF_ERROR =>
            {
                Some((old, true))
            }
            _ if origin_is_up => Some((model.entry(key).insert_entry((value, now)).get().0, false)),
            Some(&(old, stored)) if now < stored + TTL + STALE_IF_ERROR => {
                failed.insert((key, old));
                Some((old, true))
            }
            _ => None,
        };
        let seen = |found: Cached<Option<usize>>| {
            assert_eq!(found.is_stale(), found.error().is_some());
            (found.unwrap(), found.is_stale())
        };
        match step {
            Step::Get { key, origin_is_up } => {
                let load = async move || if origin_is_up { Ok(Some(value)) } else { Err("down") };
                let found = cache.get_or_load(key, load).await.ok();
                assert_eq!(found.map(seen), expect(key, origin_is_up), "step {value}");
            }
            Step::GetMany { keys, origin_is_up } => {
                let expected: Vec<_> = keys.iter().map(|key| expect(*key, origin_is_up)).collect();
                let load = async move |missing: Vec<u8>| match origin_is_up {
                    true => Ok(missing.into_iter().map(move |key| (key, value))),
                    false => Err("down"),
                };
                let found = cache.get_many_or_load(keys, load).await.ok();
                let found = found.map(|found| Vec::from_iter(found.into_iter().map(seen)));
                assert_eq!(found, expected.into_iter().collect(), "step {value}");
            }
            Step::InvalidateMany(keys) => {
                model.retain(|key, _| !keys.contains(key));
                cache.invalidate_many(keys).await.unwrap();
            }
            Step::Set(key) => {
                cache.set(key, Some(value)).await.unwrap();
                model.insert(key, (value, now));
            }
            Step::Invalidate(key) => {
                cache.invalidate(key).await.unwrap();
                model.remove(&key);
            }
            Step::InvalidateTag(tag) => {
                cache.invalidate_tag(&tag.to_string()).await.unwrap();
                model.retain(|key, _| key % 2 != tag);
            }
            Step::Clear => {
                cache.clear().await.unwrap();
                model.clear();
            }
            Step::Wait(millis) => {
                advance(ms(millis)).await;
                now += millis;
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_agrees_with_the_model(steps in vec(step(), 0..150)) {
        paused(compare(steps));
    }
}
