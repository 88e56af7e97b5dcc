//! Times two sides in turns, so that a change in the machine's speed falls on both.

use tower::BoxError;

/// Medians over the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Figures {
    pub(super) seawall_ns: f64,
    pub(super) peer_ns: f64,
    /// The peer's time over seawall's in the same round.
    pub(super) ratio: f64,
    /// For each of seawall's calls, where they are counted.
    pub(super) allocations: Option<f64>,
}

/// `run` gives the nanoseconds that a side takes for each call. The first round only warms up.
pub(super) fn take<Side>(
    rounds: usize,
    [seawall, peer]: [Side; 2],
    mut run: impl FnMut(&Side) -> Result<f64, BoxError>,
) -> Result<Figures, BoxError> {
    let sides = [("seawall", seawall), ("peer", peer)];
    let mut times = vec![[0.0; 2]; 1 + rounds];
    for (round, times) in times.iter_mut().enumerate() {
        // Each side goes first as often as the other.
        for turn in [round % 2, 1 - round % 2] {
            let (name, side) = &sides[turn];
            times[turn] = run(side).map_err(|error| format!("{name}: {error}"))?;
        }
    }
    let median = |figure: fn(&[f64; 2]) -> f64| {
        let mut figures: Vec<_> = times[1..].iter().map(figure).collect();
        *figures.select_nth_unstable_by(rounds / 2, f64::total_cmp).1
    };
    Ok(Figures {
        seawall_ns: median(|[seawall, _]| *seawall),
        peer_ns: median(|[_, peer]| *peer),
        ratio: median(|[seawall, peer]| peer / seawall),
        allocations: None,
    })
}
