use tokio::time::advance;

use super::{Freshness::*, *};
use crate::{key::Digest, policy::cache::generations::Registry};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn lifetime(age: u64, ttl: u64, revalidate: u64, on_error: u64) -> Lifetime {
    let [age, ttl, revalidate, on_error] = [age, ttl, revalidate, on_error].map(secs);
    Lifetime { age, ttl, revalidate, on_error }
}

/// An entry that is refreshed ahead from half of its life.
fn entry(kind: Kind, lifetime: Lifetime, held_elsewhere: u64) -> Entry<()> {
    let settings = Settings { refresh_ahead: Some(0.5), ..Settings::default() };
    let generations = Registry::new().generations(Digest::default());
    Entry::new((), kind, generations, (lifetime, secs(held_elsewhere)), &settings)
}

#[tokio::test(start_paused = true)]
async fn each_stage_of_its_life_ends_on_time() {
    for (kind, lifetime, held_elsewhere, ends) in [
        (Kind::Found, lifetime(0, 10, 3, 7), 0, [5, 10, 13, 17]),
        (Kind::Found, lifetime(2, 10, 3, 7), 1, [3, 7, 10, 14]),
        (Kind::Found, lifetime(0, 10, 7, 3), 0, [5, 10, 17, 17]),
        (Kind::NotFound, lifetime(0, 10, 0, 0), 0, [10; 4]),
    ] {
        let entry = entry(kind, lifetime, held_elsewhere);
        for time in 0..20 {
            let stages_over = ends.partition_point(|end| *end <= time);
            let expected = [Fresh, Ageing, Revalidating, OnError, Expired][stages_over];
            let found = entry.freshness(Instant::now() + secs(time));
            assert_eq!(found, expected, "{lifetime:?} after {time} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unheard_invalidations_put_entries_in_doubt_over_the_second_half_of_the_outage_ttl() {
    let (registry, settings) =
        (Registry::new(), Settings { outage_ttl: secs(20), ..Settings::default() });
    let load = |on_error| {
        let (generations, ages) =
            (registry.generations(Digest::default()), (lifetime(0, 100, 50, on_error), secs(0)));
        Entry::new((), Kind::Found, generations, ages, &settings)
    };
    let mut entries: Vec<_> = (0..200).map(|_| load(0)).collect();
    advance(secs(30)).await;
    registry.stop_hearing(Instant::now());
    let count = |entries: &[Entry<()>], time, freshness| {
        entries
            .iter()
            .filter(|entry| entry.freshness(Instant::now() + secs(time)) == freshness)
            .count()
    };
    assert_eq!((count(&entries, 10, Fresh), count(&entries, 20, Expired)), (200, 200));
    assert!((1..200).contains(&count(&entries, 12, Fresh)));
    assert!((1..200).contains(&count(&entries, 18, Fresh)));

    // One that is loaded during the outage has its own time, and may still answer for a failure.
    advance(secs(30)).await;
    entries = vec![load(50)];
    assert_eq!((count(&entries, 9, Fresh), count(&entries, 20, OnError)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn only_a_value_that_came_past_every_window_is_no_more_than_a_basis() {
    for (lifetime, expected) in [
        (lifetime(0, 0, 0, 0), true),
        (lifetime(15, 10, 5, 5), true),
        (lifetime(14, 10, 5, 0), false),
        (lifetime(14, 10, 0, 5), false),
    ] {
        assert_eq!(entry(Kind::Found, lifetime, 0).is_only_a_basis(), expected, "{lifetime:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn refreshes_of_one_entry_are_a_second_apart() {
    let entry = entry(Kind::Found, lifetime(0, 10, 0, 0), 0);
    advance(secs(7)).await;
    let now = Instant::now();
    assert!(entry.reloads.refresh_is_due(now));
    entry.reloads.refreshing();
    let is_due = |millis| entry.reloads.refresh_is_due(now + Duration::from_millis(millis));
    assert_eq!([0, 999, 1000].map(is_due), [false, false, true]);
}
