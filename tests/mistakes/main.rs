//! What the compiler says of a newcomer's first attempts.

#[cfg(mistakes)]
mod attempts;

use std::process::Command;

use serde_json::Value;

const ATTEMPTS: &str = include_str!("attempts.rs");
/// How much of an error a reader is taken to read.
const READ: usize = 1500;

/// Each error's line in `attempts.rs`, and its text.
fn errors() -> Vec<(usize, String)> {
    let arguments = "rustc --locked -p seawall-tests --test mistakes --profile check --message-format json -- --cfg mistakes";
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    let error = |line: &str| {
        let message = serde_json::from_str::<Value>(line).ok()?["message"].take();
        let span = message["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        let found = (span["line_start"].as_u64()? as usize, message["rendered"].as_str()?.into());
        (message["level"] == "error").then_some(found)
    };
    String::from_utf8(output.stdout).unwrap().lines().filter_map(error).collect()
}

#[test]
fn the_first_error_in_each_attempt_names_the_fix() {
    let (errors, lines) = (errors(), ATTEMPTS.lines().collect::<Vec<_>>());
    let attempts = lines
        .iter()
        .enumerate()
        .filter_map(|(index, line)| Some((index, line.strip_prefix("/// Says: ")?)));
    let unhelpful: Vec<_> = attempts
        .filter_map(|(start, fix)| {
            let end = start + lines[start..].iter().position(|line| *line == "}").unwrap();
            let first = errors.iter().find(|(line, _)| (start..=end).contains(line));
            let said: String =
                first.map_or("no error", |(_, text)| text).chars().take(READ).collect();
            // The quoted source could have the words too.
            let mut prose = said.lines().filter(|line| !line.contains(" | "));
            (!prose.any(|line| line.contains(fix)))
                .then(|| format!("{} should say {fix:?}:\n{said}", lines[start + 1]))
        })
        .collect();
    assert!(unhelpful.is_empty(), "{}", unhelpful.join("\n\n"));
}
