use super::*;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn record(latencies: &Latencies, calls: usize, took: Duration, percentile: f64) {
    (0..calls).for_each(|_| latencies.record(took, percentile));
}

#[track_caller]
fn assert_just_above(latencies: &Latencies, expected: Duration) {
    let estimate = latencies.estimate().unwrap();
    assert!((expected..expected.mul_f64(1.1)).contains(&estimate), "{estimate:?} for {expected:?}");
}

#[test]
fn the_estimate_comes_with_the_fiftieth_call_and_is_under_a_tenth_too_high() {
    for took in [Duration::from_micros(3), ms(7), ms(900), Duration::from_hours(1)] {
        let latencies = Latencies::new();
        record(&latencies, 49, took, 95.0);
        assert_eq!(latencies.estimate(), None);
        record(&latencies, 1, took, 95.0);
        assert_just_above(&latencies, took);
    }
}

#[test]
fn the_estimate_is_the_least_time_within_which_that_share_of_calls_ended() {
    for (percentile, expected) in [(50.0, 10), (90.0, 10), (91.0, 100), (99.0, 100), (100.0, 1000)]
    {
        let latencies = Latencies::new();
        for (calls, took) in [(90, 10), (9, 100), (1, 1000)] {
            record(&latencies, calls, ms(took), percentile);
        }
        assert_just_above(&latencies, ms(expected));
    }
}

#[test]
fn a_latency_beyond_the_scale_counts_as_its_end() {
    for (took, expected) in
        [(Duration::ZERO, Duration::from_micros(1)), (Duration::MAX, Duration::from_mins(70))]
    {
        let latencies = Latencies::new();
        record(&latencies, 50, took, 95.0);
        assert_just_above(&latencies, expected);
    }
}

#[test]
fn a_long_past_outweighs_a_blip_and_gives_way_to_a_lasting_change() {
    let latencies = Latencies::new();
    for (calls, took, expected) in [(10_000, 10, 10), (200, 100, 10), (2000, 100, 100)] {
        record(&latencies, calls, ms(took), 50.0);
        assert_just_above(&latencies, ms(expected));
    }
}
