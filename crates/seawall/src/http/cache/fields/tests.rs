use super::*;
use crate::http::testing::field;

#[test]
fn a_backslash_escapes_only_inside_quotes_and_only_one_character() {
    for (line, expected) in [
        (r#""a\",b",c"#, [r#""a\",b""#, "c"]),
        (r#""a\\",b"#, [r#""a\\""#, "b"]),
        (r#"a\"b,c",d"#, [r#"a\"b,c""#, "d"]),
    ] {
        let headers = field(CONNECTION, line);
        let items: Vec<_> = list(&headers, &CONNECTION).collect();
        assert_eq!(items, expected.map(str::as_bytes), "{line}");
    }
}
