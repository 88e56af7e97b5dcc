//! Each feature beside its peer, as one table in Markdown.
//!
//! The two sides of a case take [`turns`], and every run checks that it timed what the case says.
//! [`polled`] and [`loopback`] give the methods.

mod browser;
mod case;
mod cores;
mod list;
mod loopback;
mod polled;
mod report;
#[cfg(test)]
mod tests;
mod turns;

use std::io::{self, Write};

use clap::Args;
use tower::BoxError;

use self::{case::Case, loopback::Setup};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Run only the cases whose names match one of these, in which `*` stands for any text.
    cases: Vec<String>,
    /// Print the names of the cases, and run none.
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    setup: Setup,
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let cases = case::select(list::all(), &options.cases)?;
    let mut out = io::stdout();
    if options.list {
        return Ok(cases.iter().try_for_each(|case| writeln!(out, "{}", case.name))?);
    }
    cases.iter().try_for_each(Case::check_programs)?;

    writeln!(out, "{}", report::HEADING)?;
    for case in &cases {
        let figures =
            (case.measure)(&options.setup).map_err(|error| format!("{}: {error}", case.name))?;
        writeln!(out, "{}", report::row(case, figures))?;
    }
    Ok(())
}
