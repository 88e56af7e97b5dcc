//! Redis as a rate limiter's buckets.

use std::time::Duration;

use fred::types::Value;

use crate::{
    redis::{Redis, script},
    store::{Charge, Charged, Digest, LimitStore, Listener, StoreFuture},
    util::time::FOREVER,
};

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
                charge.has_plans.into(),
                nanos(charge.known_debt),
            ];
            let of_shape = match charge.window {
                None => vec![nanos(self.link().command_timeout)],
                Some(window) => {
                    vec![nanos(window), nanos(charge.longest_wait), nanos(charge.known_age)]
                }
            };
            let arguments = arguments.into_iter().chain(of_shape).map(Value::Integer);
            let (script, key) = match charge.window {
                None => (&script::CHARGE, self.link().context.keys.bucket(limiter, key)),
                Some(_) => (
                    &script::CHARGE_WINDOW,
                    self.link().context.keys.bucket(limiter, key) + ":window",
                ),
            };
            let (wait, debt) =
                self.link().run(script, &[&key], arguments, self.link().patience()).await?;
            Ok(Charged { wait: Duration::from_nanos(wait), debt: Duration::from_nanos(debt) })
        })
    }

    fn watch_for_loss(&self, listener: Listener) {
        self.link().context.listeners.add(None, listener);
    }
}
