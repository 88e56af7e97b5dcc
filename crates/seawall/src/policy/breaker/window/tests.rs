//! The running totals against a recount of every call.

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::util::testing::seeded;

fn recount(samples: &[Sample]) -> Tally {
    let count = |is: fn(&&Sample) -> bool| samples.iter().filter(is).count() as u64;
    Tally {
        calls: count(|_| true),
        failed: count(|call| call.failed),
        slow: count(|call| call.slow),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_time_window_forgets_calls_a_tenth_of_its_span_at_a_time(
        calls in vec((0..15u64, any::<bool>(), any::<bool>()), 1..80),
    ) {
        let (ms, start) = (Duration::from_millis, Instant::now());
        let mut history = History::new(Window::Time(ms(100)));
        let (mut now, mut samples, mut forgotten_at) = (0, Vec::new(), Vec::<u64>::new());
        for (pause, failed, slow) in calls {
            now += pause;
            // A call goes with the one that began its tenth.
            let with_the_last = forgotten_at.last().copied().filter(|last| now + 100 < last + 10);
            forgotten_at.push(with_the_last.unwrap_or(now + 100));
            samples.push(Sample { failed, slow });
            let kept = &samples[forgotten_at.partition_point(|at| *at <= now)..];
            prop_assert_eq!(history.record(Sample { failed, slow }, start + ms(now)), recount(kept));
        }
    }
}
