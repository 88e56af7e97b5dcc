//! The figures as a table in Markdown.

use super::{case::Case, turns::Figures};

pub(super) const HEADING: &str = "\
    | Case | Peer | seawall's time | The peer's | Ratio | Goal | Allocations |\n\
    |---|---|--:|--:|--:|--:|--:|";

/// A ratio that misses its goal is in bold.
pub(super) fn row(Case { name, peer, goal, .. }: &Case, figures: Figures) -> String {
    let (ours, theirs, ratio) = (time(figures.seawall_ns), time(figures.peer_ns), figures.ratio);
    let bold = if goal.is_some_and(|goal| ratio < goal) { "**" } else { "" };
    // Rounded up, so that a rare allocation never shows as none.
    let allocations = figures.allocations.map(|count| (count * 10.0).ceil() / 10.0);
    let [goal, allocations] =
        [*goal, allocations].map(|cell| cell.as_ref().map(f64::to_string).unwrap_or_default());
    format!(
        "| `{name}` | {peer} | {ours} | {theirs} | {bold}{ratio:.2}{bold} | {goal} | {allocations} |"
    )
}

fn time(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1_000.0 => format!("{nanoseconds:.0} ns"),
        _ => format!("{:.2} µs", nanoseconds / 1_000.0),
    }
}
