use seawall::{breaker::State, prelude::*};
use seawall_testkit::{Job, Reply, contract, contract::Subject, ms, secs};

const SLOW: Job = Job::OK.after(ms(10));

contract!(breaker, {
    let layer = Breaker::builder().consecutive_failures(2).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, Job::FAIL, move || handle.state() == State::Open)
});

contract!(keyed_breaker, {
    let layer =
        Breaker::builder().consecutive_failures(2).by_key(|job: &Job| job.key).build().unwrap();
    let handle = layer.handle().key(0u32);
    Subject::new(layer, Job::FAIL, move || handle.state() == State::Open)
});

contract!(token_bucket, {
    let layer = RateLimit::per_hour(100).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, Job::OK, move || handle.remaining() == 98)
});

contract!(leaky_bucket, {
    let layer =
        RateLimit::per_second(250).leaky_bucket(10).by_key(|job: &Job| job.key).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, Job::OK, move || handle.queued() == 1).holding(move || held.queued())
});

contract!(bulkhead, {
    let layer = Bulkhead::max_concurrent(2).queue(10).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, SLOW, move || handle.in_flight() == 2)
        .holding(move || held.in_flight() + held.queued())
});

contract!(keyed_bulkhead, {
    let layer = Bulkhead::max_concurrent(2)
        .by_key(|job: &Job| job.key)
        .max_total(2)
        .queue(10)
        .build()
        .unwrap();
    let (handle, held) = (layer.handle().key(0u32), layer.handle());
    Subject::new(layer, SLOW, move || handle.in_flight() == 2)
        .holding(move || held.in_flight() + held.queued())
});

contract!(timeout, {
    let layer = Timeout::after(secs(1)).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, Job::HANG, move || handle.expired() == 2)
});

contract!(fallback, {
    let layer =
        Fallback::function(async |job: Job, _| Reply { key: job.key, call: 0 }).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, Job::FAIL, move || handle.answered() == 2)
});

contract!(coalesce, {
    let layer = Coalesce::by_key(|job: &Job| job.key).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, SLOW, move || handle.stats().coalesced == 1)
        .holding(move || held.stats().in_flight)
});

contract!(cache, {
    let layer = Cache::builder().build().unwrap().by_key(|job: &Job| job.key);
    let (handle, held) = (layer.clone(), layer.clone());
    Subject::new(layer, SLOW, move || handle.stats().coalesced == 1)
        .holding(move || held.stats().loading)
});

contract!(stack, {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_hour(100))
        .fallback(Fallback::value(Reply::default()))
        .coalesce(Coalesce::by_key(|job: &Job| job.key))
        .breaker(Breaker::builder())
        .origin_limit(RateLimit::per_second(500).leaky_bucket(10))
        .timeout(Timeout::after(secs(1)).overall(secs(2)))
        .bulkhead(Bulkhead::max_concurrent(2).queue(10))
        .build()
        .unwrap();
    let (limit, held) = (stack.client_limit().unwrap(), stack.clone());
    Subject::new(stack, SLOW, move || limit.remaining() == 98).holding(move || {
        let bulkhead = held.bulkhead().unwrap();
        let waiting = bulkhead.queued() + held.origin_limit().unwrap().queued();
        bulkhead.in_flight() + waiting + held.cache().handle().stats().in_flight
    })
});

contract!(key_filter, {
    let filter = KeyFilter::with_capacity(100).build().unwrap();
    let load = async {
        let mut rebuild = filter.rebuild().await?;
        rebuild.extend(0..100);
        rebuild.finish().await
    };
    futures_util::FutureExt::now_or_never(load).unwrap().unwrap();
    Subject::new(filter.by_key(|job: &Job| job.key), Job::OK.key(1000), move || {
        filter.refused() == 2
    })
});

contract!(retry, {
    let layer = Retry::builder().attempts(2).safe_if(|_: &Job| true).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, Job::FAIL, move || handle.extra_calls() == 2)
});

contract!(hedge, {
    let layer = Hedge::after(ms(2)).safe_if(|_: &Job| true).build().unwrap();
    let handle = layer.handle();
    Subject::new(layer, SLOW, move || handle.extra_calls() == 2)
});

contract!(adaptive_bulkhead, {
    let layer = Bulkhead::max_concurrent(2).adapt_within(2..=4).queue(10).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, SLOW, move || handle.in_flight() == 2)
        .holding(move || held.in_flight() + held.queued())
});

contract!(sliding_window, {
    let layer = RateLimit::per(1, ms(4)).sliding_window().queue(10).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, Job::OK, move || handle.queued() == 1).holding(move || held.queued())
});

contract!(warm_up, {
    let layer = RateLimit::per_second(500).warm_up(ms(20)).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, Job::OK, move || handle.queued() == 1).holding(move || held.queued())
});

contract!(balancer, {
    let balancer = Balancer::least_loaded().build().unwrap();
    let (handle, held) = (balancer.clone(), balancer.clone());
    let in_flight = |balancer: &Balancer<_>| {
        balancer.endpoints().iter().map(|endpoint| endpoint.in_flight).sum::<usize>()
    };
    // A balancer is a service, so here the service to be wrapped becomes its one endpoint.
    let layer = tower::layer::layer_fn(move |inner| {
        balancer.insert("only", inner);
        balancer.service()
    });
    Subject::new(layer, SLOW, move || in_flight(&handle) == 2).holding(move || in_flight(&held))
});

contract!(on real time, isolated_pool, {
    let layer = IsolatedPool::threads(2).max_wait(secs(60)).build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, Job::OK.after(ms(500)), move || handle.in_flight() == 2).holding(move || held.in_flight() + held.queued())
});

contract!(automatic_bulkhead, {
    let layer = Bulkhead::builder().build().unwrap();
    let (handle, held) = (layer.handle(), layer.handle());
    Subject::new(layer, SLOW, move || handle.in_flight() == 2)
        .holding(move || held.in_flight() + held.queued())
});
