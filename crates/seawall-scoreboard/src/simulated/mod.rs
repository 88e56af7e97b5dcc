//! The scoreboard: what callers get with no layer, with seawall's defaults, and at best.
//!
//! Real stacks and balancers run against simulated replicas and callers, on tokio's paused clock.
//! `list.rs` has the scenarios, and `score.rs` what each must reach.

mod best;
mod callers;
mod list;
mod replica;
mod scenario;
mod score;
mod simulation;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, thread};

use clap::Args;
use tower::BoxError;

use self::{
    scenario::{Protocol, SCALES, Scale, Scenario},
    score::{HEADING, Score},
    simulation::{DEFAULTS, Run},
};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Run only the scenarios whose names have one of these in them.
    names: Vec<String>,
    /// How many seeds to run at each scale, over each of HTTP and gRPC.
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    /// Run only the scale with this many calls a second: 1, 100 or 2000. It can be repeated.
    #[arg(long)]
    rate: Vec<f64>,
    /// Also draw each scenario at the middle scale, in this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

/// Prints the worst run of each scenario at each scale, and fails if any falls short.
pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let is_wanted = |scenario: &Scenario| {
        options.names.is_empty() || options.names.iter().any(|name| scenario.name.contains(name))
    };
    let scenarios: Vec<_> = list::all().into_iter().filter(is_wanted).collect();
    let scales: Vec<_> = SCALES
        .iter()
        .filter(|scale| options.rate.is_empty() || options.rate.contains(&scale.rate))
        .collect();
    println!("{HEADING}");
    let (mut short, mut drawn) = (0, Vec::new());
    for scenario in &scenarios {
        for scale in &scales {
            let score = worst(scenario, scale, options.seeds).ok_or("no seed was run")?;
            short += usize::from(score.shortfall().is_some());
            println!("{score}");
            drawn.extend((scale.rate == SCALES[1].rate).then(|| (scenario.name, score.shares())));
        }
    }
    if let Some(file) = options.chart.as_ref().filter(|_| !drawn.is_empty()) {
        crate::chart::draw(&drawn, file)?;
    }
    match (short, scenarios.len() * scales.len()) {
        (_, 0) => Err("no scenario has such a name and rate".into()),
        (0, _) => Ok(()),
        (short, rows) => Err(format!("{short} of {rows} rows fall short").into()),
    }
}

fn worst<'a>(scenario: &'a Scenario, scale: &'a Scale, seeds: u64) -> Option<Score<'a>> {
    let scores = |protocol| -> Vec<_> {
        (0..seeds)
            .map(|seed| Score::of(Run { scenario, scale, protocol, seed }, DEFAULTS))
            .collect()
    };
    let (http, grpc) = thread::scope(|threads| {
        let grpc = threads.spawn(|| scores(Protocol::Grpc));
        (scores(Protocol::Http), grpc.join().expect("a simulation panicked"))
    });
    let rank = |score: &Score<'_>| (score.shortfall().is_none(), score.margin());
    http.into_iter()
        .chain(grpc)
        .reduce(|one, other| if rank(&other) < rank(&one) { other } else { one })
}
