//! Endpoints that join and leave.

use super::*;

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_leaves_finishes_its_calls_and_with_none_a_call_is_refused() {
    let balancer = Replicas::new([Job::OK.after(secs(1))]).under(Balancer::round_robin());
    let in_flight = tokio::spawn(balancer.service().oneshot(Job::OK));
    settle().await;
    assert_eq!(balancer.endpoints()[0].in_flight, 1);
    assert!(balancer.remove("0") && !balancer.remove("0"));
    assert_eq!(rejection(&balancer.service().oneshot(Job::OK).await), Some(Rejection::NoEndpoint));
    in_flight.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn endpoints_follow_a_discover_stream() {
    let (replicas, (changes, stream)) = (Replicas::new([Job::OK; 2]), mpsc::unbounded_channel());
    let balancer = Balancer::round_robin().build().unwrap();
    balancer.discover(UnboundedReceiverStream::new(stream).map(Ok::<_, Infallible>)).unwrap();
    for change in [
        Change::Insert(0, replicas.endpoint(0).1),
        Change::Insert(1, replicas.endpoint(1).1),
        Change::Remove(0),
    ] {
        changes.send(change).ok().unwrap();
    }
    drop(changes);
    settle().await;
    assert_eq!(answers(&balancer, 2).await, "11");
}

#[tokio::test(start_paused = true)]
async fn endpoints_follow_a_lookup_and_survive_one_that_fails_or_finds_none() {
    let (replicas, found) =
        (Replicas::new([Job::FAIL, Job::OK, Job::OK]), Arc::new(Mutex::new(Ok(vec![0, 1]))));
    let (balancer, answer) = (Balancer::round_robin().build().unwrap(), found.clone());
    let look_up = move || {
        let indexes: Result<Vec<usize>, &str> = answer.lock().clone();
        std::future::ready(
            indexes
                .map(|indexes| indexes.into_iter().map(|index| replicas.endpoint(index)).collect()),
        )
    };
    balancer.follow(secs(2), look_up).await.unwrap();
    answers(&balancer, 10).await;

    for (answer, expected) in
        [(Err("no such host"), "01"), (Ok(vec![]), "01"), (Ok(vec![2, 0]), "02")]
    {
        *found.lock() = answer;
        sleep(ms(if expected == "01" { 1100 } else { 1000 })).await;
        assert_eq!(names(&balancer), expected);
    }
    assert_eq!(answers(&balancer, 4).await, "2222", "the endpoint that stayed is still ejected");
}

#[tokio::test(start_paused = true)]
async fn a_new_endpoint_ramps_up_unless_that_is_turned_off() {
    for (time, shares) in
        [(secs(10), [15..90, 330..470, 490..510]), (secs(0), [490..510, 490..510, 490..510])]
    {
        let replicas = Replicas::new([Job::OK; 2]);
        let balancer =
            Balancer::round_robin().slow_start(time).over([replicas.endpoint(0)]).unwrap();
        sleep(secs(60)).await;
        balancer.insert("1", replicas.endpoint(1).1);
        for (share, wait) in shares.into_iter().zip([8, 2, 0]) {
            let count = answers(&balancer, 1000).await.matches('1').count();
            assert!(share.contains(&count), "{count} of 1,000, and not {share:?}");
            sleep(secs(wait)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn among_many_endpoints_new_ones_start_slowly() {
    let (old, new) = (Origin::new(), Origin::new());
    let balancer = Balancer::least_loaded()
        .over((0..50).map(|at| (format!("old {at}"), old.clone())))
        .unwrap();
    sleep(secs(20)).await;
    call(&balancer.service(), Job::OK).await.unwrap();
    (0..50).for_each(|at| balancer.insert(format!("new {at}"), new.clone()));
    fastrand::seed(1);
    for (pause, expected) in [(0, 20..100), (10, 400..600)] {
        sleep(secs(pause)).await;
        let before = new.calls.count();
        for _ in 0..1000 {
            call(&balancer.service(), Job::OK).await.unwrap();
        }
        assert!(expected.contains(&(new.calls.count() - before)), "{}", new.calls.count() - before);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_that_come_together_count_in_order_up_to_an_error() {
    let replicas = Replicas::new([Job::OK; 4]);
    let insert = |index| Ok(Change::Insert(index, replicas.endpoint(index).1));
    let remove = |index| Ok(Change::Remove(index));
    let changes = [insert(0), insert(1), remove(0), remove(2), insert(2), Err("lost"), insert(3)];
    let balancer = Balancer::round_robin().build().unwrap();
    balancer.discover(stream::iter(changes)).unwrap();
    settle().await;
    assert_eq!(names(&balancer), "12");
}
