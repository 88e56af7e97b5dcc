//! The scoreboard: what callers get with no layer, with seawall's defaults, and at best.

mod chart;
mod row;
mod simulated;
mod sockets;

use std::path::PathBuf;

use clap::Parser;
use tower::BoxError;

use self::row::{HEADING, Row};

/// Calls a second, in the rows that are drawn.
const DRAWN_RATE: f64 = 100.0;

/// What callers get in trouble, without seawall and with it. Fails if any row falls short of its bounds.
#[derive(Debug, Parser)]
struct Options {
    /// Run only the scenarios whose names have one of these in them.
    names: Vec<String>,
    /// How many seeds to simulate at each scale, over each of HTTP and gRPC.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Run only the scale with this many calls a second: 1, 100 or 2000. It can be repeated.
    #[arg(long)]
    rate: Vec<f64>,
    /// Also draw each scenario at the middle scale, in this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

impl Options {
    fn wants(&self, name: &str, rate: f64) -> bool {
        (self.names.is_empty() || self.names.iter().any(|part| name.contains(part)))
            && (self.rate.is_empty() || self.rate.contains(&rate))
    }
}

fn main() -> Result<(), BoxError> {
    let options = Options::parse();
    println!("{HEADING}");
    let rows = simulated::rows(&options).chain(sockets::rows(&options));
    let rows: Vec<Row> = rows.inspect(|row| println!("{row}")).collect();

    let drawn = rows.iter().filter(|row| row.rate == DRAWN_RATE);
    let drawn: Vec<_> = drawn.map(|row| (row.name, row.shares())).collect();
    if let Some(file) = options.chart.as_ref().filter(|_| !drawn.is_empty()) {
        chart::draw(&drawn, file)?;
    }
    match (rows.iter().filter(|row| row.shortfall.is_some()).count(), rows.len()) {
        (_, 0) => Err("no scenario has such a name and rate".into()),
        (0, _) => Ok(()),
        (short, rows) => Err(format!("{short} of {rows} rows fall short").into()),
    }
}
