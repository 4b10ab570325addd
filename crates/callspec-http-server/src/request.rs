use std::time::Duration;

use bytes::Bytes;
use callspec_util::BoxError;
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;

use crate::Refusal;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// A header's text, trimmed. `None` if it is absent, blank or not UTF-8.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let bytes = headers.get(name)?.as_bytes();
    let text = str::from_utf8(bytes).ok()?.trim();
    (!text.is_empty()).then_some(text)
}

/// Whether the request names this machine as its host. A page whose own name was pointed at
/// loopback does not.
pub fn is_loopback_host(request: &http::request::Parts) -> bool {
    let is_loopback =
        |host: Authority| callspec_util::host::is_loopback(host.host().trim_matches(['[', ']']));
    // HTTP/2 has no such header.
    let host = header(&request.headers, "host").or(request.uri.authority().map(Authority::as_str));
    host.is_none_or(|host| host.parse().is_ok_and(is_loopback))
}

/// Reads a body of at most `limit` bytes, within a minute.
///
/// # Errors
/// 413, 408, or 400 if it breaks off.
pub async fn read_body(
    body: impl http_body::Body<Error: Into<BoxError>>,
    limit: usize,
) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Refusal::bad_request("the body broke off")),
        Err(_) => Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {BODY_TIMEOUT:?}"),
        )),
    }
}

/// Reads a JSON body, which may start with a byte-order mark.
///
/// # Errors
/// 400, saying what is wrong.
pub fn parse_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    serde_json::from_slice(body).map_err(|mistake| {
        Refusal::bad_request(format!(
            "the body is not a valid request: {:.300}",
            mistake.to_string()
        ))
    })
}

/// About how many values `json` has, if that is within `limit`. Each takes up to a hundred times its
/// size in memory once it is parsed, so a limit on bytes is not enough.
///
/// # Errors
/// 413.
pub fn limit_values(json: &[u8], limit: usize) -> Result<usize, Refusal> {
    let mut values = 0;
    let mut is_in_text = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_text = !is_in_text,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_text => values += 1,
            _ => {}
        }
    }
    if values > limit {
        let why = format!("the JSON has over {limit} values");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    Ok(values)
}

/// Compares in a time that does not tell where the two differ.
pub fn is_same_secret(given: &str, expected: &str) -> bool {
    subtle::ConstantTimeEq::ct_eq(given.as_bytes(), expected.as_bytes()).into()
}
