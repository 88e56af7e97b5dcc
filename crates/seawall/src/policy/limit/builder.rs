//! The builder of a limiter.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError, Ending,
    admission::AdmissionLayer,
    check::{BadSetting, Check},
};

use super::{
    Buckets, Plan, RateLimit, WithoutStore,
    names::automatic_name,
    plans::{PlanChoice, PlanLookup},
    request::{Limit, LimitExtractor, Limits},
    settings::{Algorithm, Settings},
};
use crate::{
    key::{Extract, Extractor, Global, Keyed, KeyedExt, Naming, PerRequest},
    store::LimitStore,
};

pub(crate) const TAKEN: &str = "two limits have it, so give one of them a name of its own";

/// The settings of a [`RateLimit`]. After [`and`](Self::and), each method applies to all its
/// limits, except that a plan is for one and so is given before.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitBuilder<K: Extractor = Global> {
    /// There is at least one.
    limits: Vec<(Settings, LimitExtractor<K>)>,
    /// The name that was given to several limits together.
    name: Option<Arc<str>>,
}

impl RateLimitBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { limits: vec![(settings, LimitExtractor::default())], name: None }
    }

    /// Adds another limit, with its own rate, key and cost. A call is charged to all or to none.
    pub fn and<K: Extractor + Default>(self, other: RateLimitBuilder<K>) -> RateLimitBuilder<K> {
        self.map(|_| LimitExtractor::default()).joined(other)
    }
}

impl<T> RateLimitBuilder<PerRequest<T>> {
    /// Adds another limit, with its own rate, key and cost. A call is charged to all or to none.
    pub fn and<K: Extract<T>>(self, other: RateLimitBuilder<K>) -> Self {
        self.joined(other.map(LimitExtractor::per_request))
    }
}

impl<K: Extractor> RateLimitBuilder<K> {
    /// Names the layer in logs, errors and `RateLimit` headers, and in a shared store, which needs a name.
    ///
    /// Of several limits, one that has no name of its own adds its period, as in `name.1s`, and then
    /// `.global` if it has no key. Shared limits that this does not tell apart need names.
    pub fn name(mut self, name: &str) -> Self {
        match &mut self.limits[..] {
            [(only, _)] => (only.name, only.is_named) = (name.into(), true),
            _ => self.name = Some(name.into()),
        }
        self
    }

    /// How many tokens the bucket holds, and so how many calls can pass at once after a lull. It
    /// makes a token bucket of the limiter's own rate, however long the period.
    pub fn burst(self, tokens: u32) -> Self {
        self.set(|settings| settings.burst = Some(tokens))
    }

    /// Makes this a leaky bucket: calls leave evenly spaced, and up to `queue` wait their turn.
    pub fn leaky_bucket(self, queue: usize) -> Self {
        self.set(|settings| settings.choose(Algorithm::LeakyBucket)).queue(queue)
    }

    /// Makes this a sliding window: no stretch of one period has more than the count.
    ///
    /// It remembers each call in the window, in 16 bytes.
    pub fn sliding_window(self) -> Self {
        self.set(|settings| settings.choose(Algorithm::SlidingWindow))
    }

    /// Makes this a fixed window: a key has the count for one period from its first call, and then
    /// starts afresh. It is the default for a period of an hour or more.
    pub fn fixed_window(self) -> Self {
        self.set(|settings| settings.choose(Algorithm::FixedWindow))
    }

    /// Makes this a fixed window that follows the UTC calendar: a day's count comes back at
    /// midnight, and a week's on Monday. Any other period must divide a day.
    pub fn calendar_window(self) -> Self {
        self.set(|settings| settings.choose(Algorithm::CalendarWindow))
    }

    /// Spaces calls evenly, starting slower and reaching the full rate after this much steady use.
    /// As much idleness makes it cold again. Calls wait their turn.
    pub fn warm_up(self, period: Duration) -> Self {
        self.set(|settings| settings.warm_up = Some(period))
    }

    /// How many times slower than its full rate a [`warm_up`](Self::warm_up) starts.
    pub fn cold_factor(self, factor: f64) -> Self {
        self.set(|settings| settings.cold_factor = Some(factor))
    }

    /// Gives a request's key another rate than the limiter's own. When a key's plan changes, what
    /// it has spent stays spent, even if that is more than the new plan holds. In a shared limiter
    /// with plans, the same goes for a change to the limiter's own rate.
    ///
    /// For a plan that is in a database, use [`plan_from`](Self::plan_from).
    pub fn plan_by<T>(
        self,
        plan: impl Fn(&T) -> Option<Plan> + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        self.plan("plan_by", move |request| PlanChoice::Known(plan(request)))
    }

    /// As [`plan_by`](Self::plan_by), for a plan that is read from a row that must be looked up.
    pub fn plan_from<T: 'static, Row: Clone + Send + Sync + 'static>(
        self,
        lookup: &PlanLookup<T, Row>,
        plan: impl Fn(&Row) -> Option<Plan> + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        self.plan("plan_from", lookup.choosing(Arc::new(plan)))
    }

    /// Lets every call through at once, and only counts and logs those that it would refuse. A
    /// list of denied networks still applies.
    pub fn shadow(self) -> Self {
        self.set(|settings| settings.shadow = true)
    }

    /// Lets up to this many calls for each key wait for tokens, in order of arrival.
    pub fn queue(self, length: usize) -> Self {
        self.set(|settings| settings.queue = Some(length))
    }

    /// Lets calls wait this long for tokens. One whose turn would come later is refused at once.
    pub fn max_wait(self, time: Duration) -> Self {
        self.set(|settings| settings.max_wait = Some(time))
    }

    /// How many tokens a request takes. One that costs nothing always passes, and one that costs
    /// more than the burst never does.
    pub fn cost_by<T>(
        self,
        cost: impl Fn(&T) -> u32 + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let (mut builder, cost) = (self.map(LimitExtractor::per_request), Arc::new(cost));
        for (_, extractor) in &mut builder.limits {
            let cost = cost.clone();
            extractor.cost.set("cost_by", &mut extractor.key, move |request| cost(request));
        }
        builder
    }

    /// Takes a call's cost as an estimate of at least 1, which the real [`Cost`](super::Cost)
    /// replaces when the call is over. What the bucket does not have becomes a debt, which later
    /// calls wait out.
    pub fn metered(self) -> Self {
        self.set(|settings| settings.metered = true)
    }

    /// Gives a call's tokens back if it ends like this. With [`Ending::Failed`], callers do not pay
    /// for the service's own errors. Endings add up.
    pub fn refund_if(self, ending: Ending) -> Self {
        self.set(|settings| settings.refund_if.push(ending))
    }

    /// Forgets all that a key has spent if its call ends like this. With [`Ending::Served`], the
    /// limit is on failures in a row, as for logins. Endings add up.
    pub fn reset_if(self, ending: Ending) -> Self {
        self.set(|settings| settings.reset_if.push(ending))
    }

    /// Adds `RateLimit` and `RateLimit-Policy` to HTTP responses.
    pub fn quota_headers(self) -> Self {
        self.set(|settings| settings.quota_headers = true)
    }

    /// How many keys have a bucket of their own.
    pub fn max_keys(self, count: usize) -> Self {
        self.set(|settings| settings.max_keys = count)
    }

    /// Shares the buckets with every instance that has a limiter of the same [`name`](Self::name).
    pub fn shared(self, store: impl LimitStore) -> Self {
        let store: Arc<dyn LimitStore> = Arc::new(store);
        self.set(|settings| settings.store = Some(store.clone()))
    }

    /// What a shared limiter does while its store cannot be reached.
    pub fn without_store(self, then: WithoutStore) -> Self {
        self.set(|settings| settings.without_store = then)
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<RateLimit<K>, ConfigError> {
        let (name, is_one_of_several) = (self.name_all(), self.limits.len() > 1);
        let mut limits = Vec::<Limit<K>>::new();
        for (mut settings, mut extractor) in self.limits {
            let check = Check::layer(&settings.name)?;
            check.earlier(extractor.key.info().fault.as_ref())?;
            settings.check(&check)?;
            let is_taken = limits.iter().any(|other| other.buckets.settings.name == settings.name);
            check.that("name", !is_taken, TAKEN)?;
            let problem = "several limits on one call need a `QuotaStore`";
            check.that("shared", settings.has_quotas() || !is_one_of_several, problem)?;
            if settings.store.is_some() {
                check.shared_name(settings.is_named)?;
                extractor.key.name_keys(Naming::Shared);
                settings.key_size = extractor.key.info().size;
            }
            extractor.key.use_stand_in();
            (settings.has_key, settings.group) = (extractor.key.info().has_key, name.clone());
            let buckets = Arc::new(Buckets::new(settings));
            buckets.watch_store();
            limits.push(Limit { buckets, extractor });
        }
        AdmissionLayer::with_causes(&name, Limits::new(limits), &["rate_limited", "denied"])
            .map(RateLimit)
    }

    /// Makes its one limit a member of the group with this name.
    #[cfg(feature = "config")]
    pub(crate) fn in_group(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Names the layer for its place in a stack, unless it has a name.
    pub(super) fn or_name(self, name: &str) -> Self {
        let is_shared = self.limits.iter().any(|(settings, _)| settings.store.is_some());
        if self.name.is_some() || self.limits[0].0.is_named || is_shared {
            self
        } else {
            self.name(name)
        }
    }

    /// Names the limits that have no name, and gives that of the whole.
    fn name_all(&mut self) -> Arc<str> {
        let first = &self.limits[0].0;
        let is_named = self.name.is_some() || first.is_named;
        let whole = self.name.clone().unwrap_or_else(|| first.name.clone());
        let (is_list, mut names) = (self.limits.len() > 1, Vec::new());
        for (settings, extractor) in self.limits.iter_mut().filter(|(it, _)| !it.is_named) {
            let mut name = whole.to_string();
            if is_list {
                name = automatic_name(&whole, settings, &extractor.key);
            }
            // A limit that is not shared has no state that could outlast this order.
            if names.contains(&name) && settings.store.is_none() {
                name = format!("{name}.{}", names.len() + 1);
            }
            (settings.name, settings.is_named) = (name.as_str().into(), is_named);
            names.push(name);
        }
        whole
    }

    fn joined(mut self, mut other: Self) -> Self {
        if other.name.is_some() {
            other.name_all();
        }
        self.limits.extend(other.limits);
        self
    }

    fn set(mut self, set: impl Fn(&mut Settings)) -> Self {
        self.limits.iter_mut().for_each(|(settings, _)| set(settings));
        self
    }

    fn map<M: Extractor>(
        self,
        map: impl Fn(&LimitExtractor<K>) -> LimitExtractor<M>,
    ) -> RateLimitBuilder<M> {
        let limits =
            self.limits.into_iter().map(|(settings, extractor)| (settings, map(&extractor)));
        RateLimitBuilder { limits: limits.collect(), name: self.name }
    }

    fn plan<T>(
        self,
        setting: &'static str,
        plan: impl Fn(&T) -> PlanChoice + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let mut builder = self.map(LimitExtractor::per_request);
        let has_several = builder.limits.len() > 1;
        let (settings, extractor) = &mut builder.limits[0];
        if has_several {
            let problem = "is for one limit, so it goes before `and`".into();
            extractor.key.set_fault(BadSetting { setting, problem });
        }
        settings.has_plans = true;
        extractor.plan.set(setting, &mut extractor.key, plan);
        builder
    }
}

impl<T, K: Extract<T>> Keyed<T> for RateLimitBuilder<K> {
    type Output = RateLimitBuilder<PerRequest<T>>;

    fn reading(self, change: impl FnOnce(&mut PerRequest<T>)) -> Self::Output {
        let (mut builder, added) =
            (self.map(LimitExtractor::per_request), PerRequest::default().reading(change));
        builder.limits.iter_mut().for_each(|(_, extractor)| extractor.key.extend(&added));
        builder
    }
}

impl<K: Extractor> KeyedExt for RateLimitBuilder<K> {}
