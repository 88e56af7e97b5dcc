//! One row of the table, before it is measured.

use tower::BoxError;
use wildmatch::WildMatch;

use super::{
    loopback::{Program, Setup},
    turns::Figures,
};

type Measure = dyn Fn(&Setup) -> Result<Figures, BoxError>;

pub(super) struct Case {
    pub(super) name: String,
    pub(super) peer: &'static str,
    /// The least ratio that is aimed for.
    pub(super) goal: Option<f64>,
    pub(super) programs: &'static [Program],
    pub(super) measure: Box<Measure>,
}

impl Case {
    pub(super) fn new(
        name: impl Into<String>,
        peer: &'static str,
        measure: impl Fn(&Setup) -> Result<Figures, BoxError> + 'static,
    ) -> Self {
        Self { name: name.into(), peer, goal: None, programs: &[], measure: Box::new(measure) }
    }

    pub(super) fn goal(self, ratio: f64) -> Self {
        Self { goal: Some(ratio), ..self }
    }

    pub(super) fn needs(self, programs: &'static [Program]) -> Self {
        Self { programs, ..self }
    }

    pub(super) fn check_programs(&self) -> Result<(), String> {
        let missing = self.programs.iter().find_map(|program| program.path().err());
        missing.map_or(Ok(()), |error| Err(format!("{}: {error}", self.name)))
    }
}

/// The cases that match any of the patterns, or all if there is no pattern.
pub(super) fn select(mut cases: Vec<Case>, patterns: &[String]) -> Result<Vec<Case>, String> {
    let patterns: Vec<_> = patterns.iter().map(|pattern| WildMatch::new(pattern)).collect();
    let is_unused = |pattern: &&WildMatch| !cases.iter().any(|case| pattern.matches(&case.name));
    if let Some(pattern) = patterns.iter().find(is_unused) {
        return Err(format!("no case matches `{pattern}`; --list prints their names"));
    }
    if !patterns.is_empty() {
        cases.retain(|case| patterns.iter().any(|pattern| pattern.matches(&case.name)));
    }
    Ok(cases)
}
