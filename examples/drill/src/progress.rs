//! Progress on standard error: a bar on a terminal, and a line for each run elsewhere.

use indicatif::{ProgressBar, ProgressStyle};

use crate::run::Side;

const BAR: &str = "  {prefix:15} [{bar:30}] {pos}/{len} calls";

/// The progress of one run.
#[derive(Debug)]
pub struct Progress {
    side: Side,
    bar: ProgressBar,
}

impl Progress {
    pub fn start(side: Side, calls: usize) -> Self {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = ProgressBar::new(calls as u64)
            .with_style(style.progress_chars("=> "))
            .with_prefix(side.to_string());
        Self { side, bar }
    }

    pub fn call_ended(&self) {
        self.bar.inc(1);
    }

    /// Leaves a plain line in place of the bar, which indicatif draws only on a terminal.
    pub fn finish(self) {
        let Self { side, bar } = self;
        bar.finish_and_clear();
        eprintln!("  ran {} calls {side} in {:.1?}", bar.position(), bar.elapsed());
    }
}
