//! The figures beside their targets, or as JSON.

use std::time::Duration;

use seawall_testkit::{ms, secs};

use super::{
    fleet::{INSTANCES, ORIGIN_WORK, REQUESTS_PER_SECOND},
    frozen,
    limiter::{self, CALLERS},
};

const MEDIAN_UNDER: Duration = ms(20);
const WORST_UNDER: Duration = ms(500);
const SHARING_UNDER: Duration = secs(10);
const LEAST_RATIO: f64 = 0.5;

pub(super) trait Report {
    fn table(&self) -> String;
    fn json(&self) -> String;
}

impl Report for frozen::Figures {
    fn table(&self) -> String {
        let Self { frozen_for, requests, failed, .. } = *self;
        [
            format!(
                "Redis frozen for {frozen_for:.1?}: {INSTANCES} instances, {REQUESTS_PER_SECOND} \
                 requests a second, {:.0}% local misses, {ORIGIN_WORK:?} origin\n",
                self.cold_share * 100.0
            ),
            judged("failed requests", &format!("{failed} of {requests}"), "0", failed == 0),
            timed("median while frozen", Some(self.median), MEDIAN_UNDER),
            timed("worst while frozen", Some(self.worst), WORST_UNDER),
            timed("from thaw to sharing", self.sharing_after, SHARING_UNDER),
        ]
        .concat()
    }

    fn json(&self) -> String {
        let Self { requests, failed, cold_share, .. } = *self;
        let millis = |time: Duration| format!("{:.1}", time.as_secs_f64() * 1e3);
        let [frozen, median, worst] = [self.frozen_for, self.median, self.worst].map(millis);
        let sharing = self.sharing_after.map_or("null".into(), millis);
        format!(
            "{{\"case\":\"frozen\",\"frozen_ms\":{frozen},\"requests\":{requests},\
             \"local_miss_share\":{cold_share:.2},\"failed\":{failed},\"median_ms\":{median},\
             \"worst_ms\":{worst},\"sharing_after_ms\":{sharing}}}"
        )
    }
}

impl limiter::Figures {
    fn ratio(&self) -> f64 {
        self.seawall as f64 / self.redis_benchmark as f64
    }
}

impl Report for limiter::Figures {
    fn table(&self) -> String {
        let (ratio, target) = (self.ratio(), format!("at least {LEAST_RATIO}"));
        [
            format!("Shared limiter: {CALLERS} callers, decisions a second\n"),
            row("seawall", &self.seawall.to_string()) + "\n",
            row("redis-benchmark", &self.redis_benchmark.to_string()) + "\n",
            judged("ratio", &format!("{ratio:.2}"), &target, ratio >= LEAST_RATIO),
        ]
        .concat()
    }

    fn json(&self) -> String {
        let (Self { seawall, redis_benchmark }, ratio) = (self, self.ratio());
        format!(
            "{{\"case\":\"limiter\",\"callers\":{CALLERS},\"seawall_per_second\":{seawall},\
             \"redis_benchmark_per_second\":{redis_benchmark},\"ratio\":{ratio:.2}}}"
        )
    }
}

fn timed(name: &str, time: Option<Duration>, under: Duration) -> String {
    let figure = time.map_or("not seen".into(), |time| format!("{time:.1?}"));
    judged(name, &figure, &format!("under {under:?}"), time.is_some_and(|time| time < under))
}

fn judged(name: &str, figure: &str, target: &str, is_met: bool) -> String {
    format!("{}  target {target}{}\n", row(name, figure), if is_met { "" } else { ", missed" })
}

fn row(name: &str, figure: &str) -> String {
    format!("  {name:<21}{figure:>12}")
}
