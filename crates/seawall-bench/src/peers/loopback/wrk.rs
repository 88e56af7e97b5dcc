//! A second of load from wrk, with a browser's headers on 32 connections.

use std::{fs, process::Command, time::Duration};

use clap::ValueEnum;
use tower::BoxError;

use super::Program;
use crate::peers::{browser, cores};

pub(super) const ROUNDS: usize = 9;

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Clock {
    /// The time between one response and the next.
    #[default]
    Wall,
    /// The server's processor time for each response, which is steadier on a busy machine.
    Processor,
}

pub(super) struct Run {
    pub(super) responses: u64,
    pub(super) nanoseconds_each: f64,
}

/// `server` is the id of the process that answers. Any response but a success is an error.
pub(super) fn run(url: &str, server: u32, clock: Clock) -> Result<Run, BoxError> {
    let mut wrk = Command::new(Program::Wrk.path()?);
    wrk.args(["-t1", "-c32", "-d1s", url]);
    for (name, value) in browser::FIELDS {
        // wrk adds a `Host` of its own unless it is given one with that spelling.
        wrk.arg("-H").arg(format!("{}: {value}", name.replace("host", "Host")));
    }
    let before = processor_time(server)?;
    let output = cores::run(cores::OTHER, || wrk.output())?;
    let used = processor_time(server)?.saturating_sub(before);

    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let (responses, rate) = read(&report).ok_or_else(|| format!("wrk failed: {report}"))?;
    let nanoseconds_each = match clock {
        Clock::Wall => 1e9 / rate,
        Clock::Processor => used.as_nanos() as f64 / responses as f64,
    };
    Ok(Run { responses, nanoseconds_each })
}

/// How many responses there were, in all and each second.
fn read(report: &str) -> Option<(u64, f64)> {
    let is_clean = !report.contains("Non-2xx") && !report.contains("Socket errors");
    let responses =
        report.split_once(" requests in ")?.0.split_whitespace().last()?.parse().ok()?;
    let rate = report.split_once("Requests/sec:")?.1.split_whitespace().next()?.parse().ok()?;
    (is_clean && responses > 0).then_some((responses, rate))
}

/// The time that a process's threads have run, in the kernel too.
fn processor_time(process: u32) -> Result<Duration, BoxError> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        // A thread may have ended since it was listed.
        let Ok(statistics) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        total += Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}
