use super::*;

const INTERVAL: f64 = 100.0;
const PERIOD: f64 = 3000.0;

/// The times that so many tokens take one after another, and the warmth after them.
fn times(curve: &WarmUp, mut warmth: f64, tokens: usize) -> (Vec<f64>, f64) {
    let take = |_| {
        let time;
        (warmth, time) = curve.take(warmth, 1.0);
        time.round()
    };
    ((0..tokens).map(take).collect(), warmth)
}

#[test]
fn the_cost_falls_in_a_line_from_the_cold_factor_to_one_interval_over_the_period() {
    // From 1100 to 100 is 600 on average, so the period has room for 5 tokens.
    let (found, _) = times(&WarmUp::new(INTERVAL, PERIOD, 11.0), 0.0, 7);
    assert_eq!(found, [1000.0, 800.0, 600.0, 400.0, 200.0, 100.0, 100.0]);
}

#[test]
fn a_period_of_idleness_gives_back_all_the_stored_tokens_at_an_even_pace() {
    // Guava stores half a period's tokens at the full rate, 15, besides the 5 of the ramp.
    let curve = WarmUp::new(INTERVAL, PERIOD, 11.0);
    let (_, warm) = times(&curve, 0.0, 100);
    for (idle, next) in [(2250.0, 100.0), (2400.0, 200.0), (3000.0, 1000.0), (9000.0, 1000.0)] {
        assert_eq!(times(&curve, curve.cooled(warm, idle), 1).0, [next], "idle for {idle}");
    }
}
