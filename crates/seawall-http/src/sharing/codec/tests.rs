use super::*;
use crate::{
    sharing::fields::Roles,
    testing::{fields, response},
};

#[test]
fn a_record_reads_back_with_its_audience_and_its_trailers() {
    let stored = |is_public, matching, trailers| {
        let (vary, request) = ([http::header::ACCEPT].into(), fields("accept: a"));
        let audience = Audience::new(is_public, matching, vary, &request, &Roles::default());
        let head = Snapshot::of_head(&response(203, "link: a | link: b"), false);
        Content::Response(
            audience,
            Snapshot { body: Buffered::new("text".into(), trailers), ..head },
        )
    };
    for content in [
        stored(false, Match::AllHeaders, None),
        stored(true, Match::Vary, Some(fields("grpc-status: 0"))),
        Content::Unshareable(Class { has_credentials: true, is_conditional: false }),
    ] {
        let stored = Stored(content);
        assert_eq!(HttpCodec.decode(&HttpCodec.encode(&stored).unwrap()), Some(stored));
    }
}

#[test]
fn a_resources_key_is_its_whole_digest() {
    assert_eq!(HttpCodec.key(&Resource(Digest([7; 16]))), Some(vec![7; 16]));
}
