use super::*;
use crate::http::{
    cache::fields::Roles,
    testing::{fields, response},
};

#[test]
fn a_record_reads_back_with_its_variance_and_its_trailers() {
    let stored = |is_public, matching, trailers| {
        let (vary, request) = ([http::header::ACCEPT].into(), fields("accept: a"));
        let variance = Variance::new(is_public, matching, vary, &request, &Roles::default());
        let head = Snapshot::of_head(&response(203, "link: a | link: b"), false);
        Content::Response(
            variance,
            Snapshot { body: Buffered::new("text".into(), trailers), ..head },
        )
    };
    for content in [
        stored(false, Comparison::AllHeaders, None),
        stored(true, Comparison::Vary, Some(fields("grpc-status: 0"))),
        Content::Unshareable(Class { is_personal: true, is_conditional: false }),
    ] {
        let stored = Stored::new(content);
        assert_eq!(
            HttpCodec(ByteBudget::unlimited())
                .decode(&HttpCodec(ByteBudget::unlimited()).encode(&stored).unwrap()),
            Some(stored)
        );
    }
}

#[test]
fn a_resources_key_is_its_whole_digest() {
    assert_eq!(
        HttpCodec(ByteBudget::unlimited()).key(&Resource(Digest([7; 16]))),
        Some(vec![7; 16])
    );
}
