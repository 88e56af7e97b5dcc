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
const WEIGHT: f64 = 1.0 / 32.0;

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
        }
    }

    fn slot(&mut self, caller: u64) -> &mut u16 {
        self.served.resize(SLOTS, 0);
        &mut self.served[caller as usize % SLOTS]
    }
}
