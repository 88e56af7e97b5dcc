use http_body_util::Full;

use super::*;

pub(in crate::http::cache) fn limits(size: usize, length: Option<u64>) -> RelayLimits {
    RelayLimits {
        size,
        time: Duration::MAX,
        idle: Duration::MAX,
        length,
        budget: ByteBudget::unlimited(),
    }
}

#[tokio::test]
async fn a_body_is_whole_only_within_the_cap_and_at_its_declared_length() {
    for (text, length, expected) in [
        ("12345", None, "whole"),
        ("12345", Some(5), "whole"),
        ("123456", None, "too long"),
        ("1", Some(6), "too long"),
        ("1234", Some(5), "broken"),
        ("", Some(5), "broken"),
    ] {
        let mut body = Body::new(text.to_owned());
        let found = match read(&mut body, limits(5, length)).ok().unwrap() {
            BodyRead::Whole(copy) if copy.data == text => "whole",
            BodyRead::PastLimits(NotShared::TooLarge) => "too long",
            BodyRead::Broken(_) => "broken",
            other => panic!("{other:?}"),
        };
        assert_eq!(found, expected, "{text:?} of length {length:?}");
        assert_eq!(body.collect().await.unwrap().to_bytes(), text);
    }
}

#[tokio::test]
async fn the_callers_body_still_tells_its_length_and_its_end() {
    let mut body = Body::new(Full::from("123"));
    assert!(read(&mut body, limits(5, None)).is_ok());
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
    while body.frame().await.is_some() {}
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
}

#[tokio::test]
async fn a_body_cut_short_by_its_callers_deadline_is_no_failure_for_others() {
    struct Cut(Rejection);

    impl http_body::Body for Cut {
        type Data = Bytes;
        type Error = Rejection;

        fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<Rejection> {
            Poll::Ready(Some(Err(self.0.clone())))
        }
    }

    let cut_by = |why| read(&mut Body::new(Cut(why)), limits(5, None)).ok();
    assert!(matches!(cut_by(Rejection::DeadlineExceeded), Some(BodyRead::Abandoned)));
    assert!(matches!(cut_by(Rejection::TimedOut), Some(BodyRead::Broken(_))));
}

#[tokio::test]
async fn small_chunks_are_copied_and_so_do_not_keep_their_large_buffers_alive() {
    struct Chunks(Vec<Bytes>);

    impl http_body::Body for Chunks {
        type Data = Bytes;
        type Error = Rejection;

        fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<Rejection> {
            self.0.pop().map_or(Poll::Pending, |chunk| Poll::Ready(Some(Ok(Frame::data(chunk)))))
        }
    }

    let buffer = Bytes::from(vec![7; 8192]);
    let mut body = Body::new(Chunks((0..80).map(|at| buffer.slice(at..at + 100)).collect()));
    let _reading = read(&mut body, limits(1 << 20, None)).unwrap_err();
    assert!(buffer.is_unique());
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), vec![7; 8000]);
}

#[tokio::test]
async fn nor_does_a_body_that_comes_in_one_piece() {
    let buffer = Bytes::from(vec![7; 8192]);
    let mut body = Body::new(Full::new(buffer.slice(100..200)));
    let Ok(BodyRead::Whole(copy)) = read(&mut body, limits(1 << 20, None)) else { panic!() };
    assert!(buffer.is_unique());
    assert_eq!(copy.data, vec![7; 100]);
}
