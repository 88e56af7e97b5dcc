//! The figures as a table or as JSON.

use super::{case::Case, contest::Figures};

#[derive(Debug)]
pub(super) struct Row {
    pub(super) case: Case,
    pub(super) threads: usize,
    pub(super) figures: Figures,
}

pub(super) fn heading() -> &'static str {
    "case              threads  bare ns  seawall ns  peer ns  peer               ratio  allocs"
}

impl Row {
    pub(super) fn table_line(&self) -> String {
        let Self { case, threads, figures: Figures { seawall_ns, peer_ns, bare_ns, .. } } = *self;
        let (peer, ratio, allocs) = (case.peer(), peer_ns / seawall_ns, self.allocations());
        format!(
            "{case:<17} {threads:>7} {bare_ns:>8.1} {seawall_ns:>11.1} {peer_ns:>8.1}  \
             {peer:<16} {ratio:>6.2}× {allocs:>7}"
        )
    }

    pub(super) fn json(&self) -> String {
        let Self { case, threads, figures: Figures { seawall_ns, peer_ns, .. } } = *self;
        let (peer, allocs) = (case.peer(), self.allocations());
        format!(
            "{{\"case\":\"{case}\",\"threads\":{threads},\"seawall_ns\":{seawall_ns:.1},\
             \"peer\":\"{peer}\",\"peer_ns\":{peer_ns:.1},\"allocs\":{allocs}}}"
        )
    }

    /// Rounded up, so that a rare allocation never shows as none.
    fn allocations(&self) -> f64 {
        (self.figures.allocations * 100.0).ceil() / 100.0
    }
}
