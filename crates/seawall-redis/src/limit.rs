//! Redis as a rate limiter's buckets.

use std::time::Duration;

use fred::types::Value;
use seawall_core::{
    store::{Charge, Charged, Digest, LimitStore, StoreFuture},
    time::FOREVER,
};

use crate::{Redis, script};

impl LimitStore for Redis {
    fn charge<'a>(
        &'a self,
        limiter: &'a str,
        key: Option<Digest>,
        charge: Charge,
    ) -> StoreFuture<'a, Charged> {
        Box::pin(async move {
            let nanos = |time: Duration| time.min(FOREVER).as_nanos() as i64;
            let arguments = [
                nanos(charge.interval),
                charge.burst.into(),
                charge.cost.into(),
                nanos(charge.max_wait),
            ];
            let of_shape = charge.window.map_or(charge.has_plans.into(), nanos);
            let arguments = arguments.into_iter().chain([of_shape]).map(Value::Integer);
            let (script, key) = match charge.window {
                None => (&script::CHARGE, self.link.keys.bucket(limiter, key)),
                Some(_) => {
                    (&script::CHARGE_WINDOW, self.link.keys.bucket(limiter, key) + ":window")
                }
            };
            let (wait, debt) =
                self.link.run(script, &[&key], arguments, self.link.deadline()).await?;
            Ok(Charged { wait: Duration::from_nanos(wait), debt: Duration::from_nanos(debt) })
        })
    }
}
