//! Which callers have lately had far less than the others, so that they go first.
//!
//! Callers are hashed into a fixed table, as in stochastic fair queuing (McKenney, 1990), and the light
//! ones get a lane of their own, as sparse flows do in FQ-CoDel (RFC 8290).

const SLOTS: usize = 4096;
/// All counts are halved after this many calls.
const HALF_LIFE: u32 = 256;
/// A caller is light below this share of what the caller of a typical call has had, less the slack.
const LIGHT: f64 = 2.0 / 3.0;
const SLACK: f64 = 2.0;
/// The typical call is one of the last few, so that everyone does not stay light once a flood has ended.
const WEIGHT: f64 = 1.0 / 8.0;

#[derive(Debug, Default)]
pub(super) struct Shares {
    /// Empty until a caller that can be told from others has waited.
    served: Vec<u16>,
    since_halving: u32,
    typical: f64,
}

impl Shares {
    pub(super) fn is_light(&mut self, caller: u64) -> bool {
        let served = f64::from(*self.slot(caller));
        self.typical += (served - self.typical) * WEIGHT;
        served + SLACK < self.typical * LIGHT
    }

    pub(super) fn charge(&mut self, caller: u64) {
        *self.slot(caller) += 1;
        self.since_halving = (self.since_halving + 1) % HALF_LIFE;
        if self.since_halving == 0 {
            self.served.iter_mut().for_each(|served| *served /= 2);
            // Otherwise the heaviest caller would look light for a while.
            self.typical /= 2.0;
        }
    }

    fn slot(&mut self, caller: u64) -> &mut u16 {
        self.served.resize(SLOTS, 0);
        &mut self.served[caller as usize % SLOTS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_never_counts_as_light_and_a_rare_caller_does() {
        let mut shares = Shares::default();
        for call in 1..=4 * HALF_LIFE {
            let caller = u64::from(call % 50 == 0);
            for _ in 0..if caller == 0 { 10 } else { 1 } {
                assert_eq!(shares.is_light(caller), caller == 1, "call {call}");
            }
            shares.charge(caller);
        }
    }
}
