//! To JSON and its schemas, 17.0 and 1.7e1 are the integer 17. To serde they are not.

use std::borrow::Cow;

/// Respells each whole number as an integer. Going through a `Value` would take many times a body's
/// size, and cost its errors their places.
pub fn with_plain_integers(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut plain, mut copied, mut at) = (Vec::new(), 0, 0);
    while at < json.len() {
        let token = first_token(&json[at..]);
        if let Some(integer) = respelled(token) {
            plain.extend_from_slice(&json[copied..at]);
            plain.extend_from_slice(integer.to_string().as_bytes());
            copied = at + token.len();
        }
        at += token.len();
    }
    if copied == 0 {
        return json.into();
    }
    plain.extend_from_slice(&json[copied..]);
    plain.into()
}

/// A string, a number, or else one byte.
fn first_token(json: &[u8]) -> &[u8] {
    let mut rest = json[1..].iter();
    let more = match json[0] {
        b'"' => {
            let mut is_escaped = false;
            let ends = |&byte: &u8| {
                let is_end = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                is_end
            };
            rest.position(ends).map_or(json.len() - 1, |at| at + 1)
        }
        b'-' | b'0'..=b'9' => rest
            .take_while(|it| b"0123456789+-.eE".contains(it))
            .count(),
        _ => 0,
    };
    &json[..=more]
}

/// No field takes a larger number, or a negative one.
fn respelled(token: &[u8]) -> Option<u32> {
    if !matches!(token[0], b'-' | b'0'..=b'9') || token.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let number: f64 = serde_json::from_slice(token).ok()?;
    // Adding zero turns -0 into 0.
    (number + 0.0).to_string().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(json: &str) -> String {
        String::from_utf8(with_plain_integers(json.as_bytes()).into()).unwrap()
    }

    #[test]
    fn whole_numbers_become_integers() {
        let json = r#"{"a\\": [91.0, 1.7e1, 1E+3, -0.0, -0, 5], "b": 2.0}"#;
        assert_eq!(plain(json), r#"{"a\\": [91, 17, 1000, 0, 0, 5], "b": 2}"#);
    }

    #[test]
    fn all_else_stays_as_it_is() {
        for json in [
            r#"["1.0", "\" 2.0", 1.5, -1.0, 1e300, true]"#,
            "[01.0, 1., -]",
            r#""1.0\"#,
            "\"",
            "",
        ] {
            assert_eq!(plain(json), json);
        }
    }
}
