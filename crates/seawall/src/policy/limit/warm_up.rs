/// The curve of Guava's `SmoothWarmingUp`. A cold limiter has tokens stored up. The first that it
/// takes costs `cold_factor` intervals, and the cost falls in a line to one interval over the ramp.
pub(super) struct WarmUp {
    interval: f64,
    period: f64,
    /// How many tokens cost extra, and how much extra the first costs.
    ramp: f64,
    surcharge: f64,
    stored: f64,
}

impl WarmUp {
    pub(super) fn new(interval: f64, period: f64, cold_factor: f64) -> Self {
        let ramp = 2.0 * period / (interval + interval * cold_factor);
        let (surcharge, stored) = (interval * (cold_factor - 1.0), ramp + period / interval / 2.0);
        Self { interval, period, ramp, surcharge, stored }
    }

    /// One whole period of idleness makes it quite cold.
    pub(super) fn cooled(&self, warmth: f64, idle: f64) -> f64 {
        (warmth - idle / self.period * self.stored).max(0.0)
    }

    /// The warmth after taking tokens, and the time that they cost.
    pub(super) fn take(&self, warmth: f64, tokens: f64) -> (f64, f64) {
        let extra_from = |warmth: f64| {
            self.surcharge * (self.ramp - warmth).max(0.0).powi(2) / (2.0 * self.ramp)
        };
        let after = (warmth + tokens).min(self.stored);
        (after, tokens * self.interval + extra_from(warmth) - extra_from(after))
    }
}

#[cfg(test)]
mod tests;
