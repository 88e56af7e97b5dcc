//! The drill's command line.

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, builder::PossibleValuesParser};
use drill::{
    chart,
    progress::Progress,
    redis,
    report::{self, Comparison},
    run::{Side, run},
    scenarios::{self, Scenario},
};
use tower::BoxError;

/// Overloads and breaks a small origin on loopback, without and then with seawall.
#[derive(Debug, Parser)]
struct Arguments {
    /// The scenarios to run [default: all that need no Redis]
    #[arg(value_name = "SCENARIO", value_parser = scenario_names())]
    names: Vec<String>,
    /// Run the fleet scenario, and only those others that are named. It starts its own Redis server
    #[arg(long)]
    fleet: bool,
    /// Also draw the scenarios over time, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(scenarios::all().iter().map(|scenario| scenario.name))
}

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    let Arguments { names, fleet, chart } = Arguments::parse();
    if fleet && !redis::is_installed() {
        eprintln!("{}", redis::HOW_TO_INSTALL);
        return Ok(ExitCode::FAILURE);
    }
    let mut chosen = scenarios::all();
    if fleet || !names.is_empty() {
        chosen.retain(|scenario| names.iter().any(|name| name == scenario.name));
    }
    chosen.extend(fleet.then(scenarios::fleet));

    let mut comparisons = Vec::new();
    for scenario in &chosen {
        comparisons.push(compare(scenario).await?);
    }
    print!("{}", report::render(&comparisons));
    if let Some(file) = chart {
        chart::draw(&comparisons, &file)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn compare(scenario: &Scenario) -> Result<Comparison, BoxError> {
    let Scenario { name, transport, trouble, remedy, .. } = *scenario;
    eprintln!("{name} ({transport})\n  {trouble}\n  seawall: {remedy}");
    let measure = async |side| {
        let progress = Progress::start(side, scenario.arrivals.len());
        let measurement = run(scenario, side, || progress.call_ended()).await?;
        progress.finish();
        Ok::<_, BoxError>(measurement)
    };
    let without = measure(Side::Without).await?;
    let with = measure(Side::With).await?;
    eprintln!();
    Ok(Comparison { name, transport, without, with })
}
