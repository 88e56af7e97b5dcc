//! The drill's command line.

use clap::{Parser, builder::PossibleValuesParser};
use drill::{
    progress::Progress,
    report::{self, Comparison},
    run::{Side, run},
    scenarios::{self, Scenario},
};
use tower::BoxError;

/// Overloads and breaks a small origin on loopback, without and then with seawall.
#[derive(Debug, Parser)]
struct Arguments {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = scenario_names())]
    names: Vec<String>,
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(scenarios::all().iter().map(|scenario| scenario.name))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Arguments { names } = Arguments::parse();
    let mut chosen = scenarios::all();
    chosen.retain(|scenario| names.is_empty() || names.iter().any(|name| name == scenario.name));

    let mut comparisons = Vec::new();
    for scenario in &chosen {
        comparisons.push(compare(scenario).await?);
    }
    print!("{}", report::render(&comparisons));
    Ok(())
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
