//! The table of results and its legend.

use crate::{
    load::PATIENCE,
    measurement::{Measurement, Reply},
    origin::{USUAL_WORK, WORKERS},
    transport::Transport,
};

/// Both sides of one scenario.
#[derive(Debug)]
pub struct Comparison {
    pub name: &'static str,
    pub transport: Transport,
    pub without: Measurement,
    pub with: Measurement,
}

/// A figure that is shown for both sides.
struct Column {
    title: &'static str,
    figure: fn(&Measurement) -> String,
}

const COLUMNS: [Column; 4] = [
    Column { title: "origin calls", figure: |run| run.origin_calls.len().to_string() },
    Column { title: "answered", figure: |run| share(run, Reply::is_answer) },
    Column { title: "stale", figure: |run| share(run, |reply| reply == Reply::Stale) },
    Column { title: "p99, ms", figure: p99 },
];

/// The table, its legend, and a warning for each scenario whose figures cannot be trusted.
pub fn render(comparisons: &[Comparison]) -> String {
    let warnings: String = comparisons.iter().filter_map(warning).collect();
    format!("{}\n{}{warnings}", table(comparisons), legend())
}

/// A row for each scenario, under two rows of titles.
pub fn table(comparisons: &[Comparison]) -> String {
    let names = comparisons.iter().map(|comparison| comparison.name.len());
    let width = names.fold("scenario".len(), usize::max);
    let row = |name: &str, server: &str, calls: &str, cells: [String; COLUMNS.len()]| {
        let cells = cells.map(|cell| format!("{cell:>14}")).concat();
        format!("{name:width$}  {server:6} {calls:>5}{cells}\n")
    };
    let pair = |without: &str, with: &str| format!("{without:>7} {with:>4}");

    let mut table = row("", "", "", COLUMNS.map(|column| column.title.into()));
    table += &row("scenario", "server", "calls", COLUMNS.map(|_| pair("without", "with")));
    for Comparison { name, transport, without, with } in comparisons {
        let cells = COLUMNS.map(|Column { figure, .. }| pair(&figure(without), &figure(with)));
        table += &row(name, &transport.to_string(), &with.calls.len().to_string(), cells);
    }
    table
}

/// Rounded down, so that 100% means every call.
fn share(run: &Measurement, counts: fn(Reply) -> bool) -> String {
    let percent = (run.count(counts) * 100).checked_div(run.calls.len());
    percent.map_or("-".into(), |percent| format!("{percent}%"))
}

fn p99(run: &Measurement) -> String {
    run.percentile(99).map_or("-".into(), |latency| latency.as_millis().to_string())
}

fn legend() -> String {
    format!(
        "\
Both sides get the same calls, each sent when due however the others fare.
Where seawall caches, the side without has an ordinary cache with the same TTL,
which remembers a 404 too.

origin calls  Calls that reached the origin. It has {WORKERS} workers, usually needs
              {USUAL_WORK:?} for a call, and drops a call whose caller has left.
answered      Share of calls that got the right page within {PATIENCE:?}. A stale page
              counts, and so does a 404 for an id that does not exist. An
              error, a refusal (429, 503) or a fallback does not.
stale         Share of calls answered with a page past its TTL.
p99           Over answered calls only, from when each was due.
"
    )
}

fn warning(Comparison { name, without, with, .. }: &Comparison) -> Option<String> {
    let [without, with] = [without, with].map(|run| run.count(|reply| reply == Reply::Broken));
    (without + with > 0).then(|| {
        format!(
            "\nwarning: in {name}, connections failed for {without} calls without seawall and \
             {with} with it,\nwhich skews that row. Is `ulimit -n` below 1024?\n"
        )
    })
}
