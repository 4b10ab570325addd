//! Everything that can go wrong with a provider, as one kind of error.

use callspec_core::error::ProviderErrorKind::{Malformed, ModelMistake, Rejected, Unavailable};
use callspec_core::error::{BoxError, ProviderError, ProviderErrorKind};
use callspec_core::{Error, Result};
use callspec_http::{ConfigError, ForbiddenAddress};
use serde_json::Value;

use crate::{overflow, retry};

const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_PARSED_BYTES: usize = 256 << 10;

/// The error for a reply that cannot be understood.
pub fn malformed(why: impl std::fmt::Display) -> Error {
    ProviderError::new(Malformed, format!("the reply cannot be read: {why}")).into()
}

/// The error for a role or a source of media that is newer than the engine.
pub fn unsupported(what: &str) -> Error {
    Error::Input(format!("this engine cannot send such a {what}: upgrade it"))
}

/// The error for a stream that ended without its end marker.
pub fn broken_off() -> Error {
    ProviderError::new(Unavailable, "the reply broke off before its end").into()
}

/// The error that `json` reports from inside a successful response. It may be the error object or
/// hold one.
pub fn reported(json: &str) -> Error {
    read(json, None).into()
}

pub(crate) fn is_malformed(error: &Error) -> bool {
    matches!(error, Error::Provider(error) if error.kind == Malformed)
}

pub(crate) fn too_large(what: &str, limit: usize) -> Error {
    malformed(format_args!("{what} is over the limit of {limit} bytes"))
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(malformed)
}

pub(crate) fn unreachable(error: BoxError) -> Error {
    if error.is::<ConfigError>() {
        return Error::Config(error.to_string());
    }
    if error.is::<ForbiddenAddress>() {
        return Error::Input(error.to_string());
    }
    let error = match error.downcast::<Error>() {
        Ok(ours) => return *ours,
        Err(error) => error,
    };
    let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |cause| {
        cause.source()
    });
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    let message = format!("the connection failed: {}", causes.join(": "));
    ProviderError::new(Unavailable, message).into()
}

/// The error for a response that is not a success.
pub(crate) fn refused(head: &http::response::Parts, body: &str) -> Error {
    let mut error = read(body, Some(head.status.as_u16().into()));
    error.retry_after = retry::delay_in(&head.headers).or(error.retry_after);
    let should_retry = head.headers.get("x-should-retry");
    match should_retry.map(http::HeaderValue::as_bytes) {
        Some(b"true") => error.kind = Unavailable,
        Some(b"false") if error.kind == Unavailable => error.kind = Rejected,
        _ => {}
    }
    if head.status.is_redirection() {
        error.message =
            "a redirect, which is not followed with a key: set the base URL to the final address"
                .into();
    } else if error.message.is_empty() {
        let reason = head.status.canonical_reason();
        error.message = reason.unwrap_or("no message").into();
    }
    error.into()
}

fn read(body: &str, status: Option<u64>) -> ProviderError {
    let body = &body[..body.floor_char_boundary(MAX_PARSED_BYTES)];
    let root: Value = serde_json::from_str(body).unwrap_or_default();
    let root = root.get(0).unwrap_or(&root);
    let error = root
        .get("error")
        .filter(|error| !error.is_null())
        .unwrap_or(root);

    let message = [error, &error["message"], &error["detail"]]
        .into_iter()
        .find_map(Value::as_str);
    let mut message = message.unwrap_or(body).trim().to_owned();
    if let Some(upstream) = error["metadata"]["raw"].as_str() {
        message = format!("{message}: {upstream}");
    }
    // Gemini's word is in `status`, and its `code` only repeats the HTTP status.
    let word = [&error["code"], &error["status"]]
        .into_iter()
        .find_map(Value::as_str)
        .filter(|word| !word.is_empty());
    let kind_word = error["type"].as_str().filter(|word| *word != "error");
    let code = word
        .map(str::to_owned)
        .or(error["code"].as_i64().map(|code| code.to_string()));
    let code = code.or(kind_word.map(str::to_owned));
    let stated = error["code"]
        .as_u64()
        .or(error["status_code"].as_u64())
        .or(word.and_then(|word| word.parse().ok()));

    let words = [word, kind_word].map(Option::unwrap_or_default);
    let stated = stated.filter(|status| (400..600).contains(status));
    let kind = if is_lasting(error) {
        Rejected
    } else {
        classify(words, status.or(stated))
    };
    let mut details = error["details"].as_array().into_iter().flatten();
    let delay = details
        .find_map(|detail| retry::seconds(detail["retryDelay"].as_str()?.trim_end_matches('s')));
    let mut error = ProviderError::new(kind, message);
    error.code = code;
    error.retry_after = delay;
    overflow::recognise(&mut error, status.or(stated));
    error
}

/// Whether a retry cannot help, whatever the status says.
fn is_lasting(error: &Value) -> bool {
    const CODES: [&str; 6] = [
        "insufficient_quota",
        "contract_spend_limit_reached",
        "enforced_spend_limit_reached",
        "bio_policy",
        "misalignment_policy_violation",
        "image_parse_error",
    ];
    let details = &error["details"];
    let codes = [&error["code"], &error["type"], &details["error_code"]];
    let has_code = codes
        .into_iter()
        .filter_map(Value::as_str)
        .any(|code| CODES.contains(&code));
    // Gemini names the quotas that were exceeded.
    let violations = details
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|detail| detail["violations"].as_array());
    let mut quotas = violations
        .flatten()
        .filter_map(|violation| violation["quotaId"].as_str());
    has_code || quotas.any(|quota| quota.contains("PerDay"))
}

fn classify(words: [&str; 2], status: Option<u64>) -> ProviderErrorKind {
    const REFUSALS: [&str; 7] = [
        "invalid",
        "authentication",
        "permission",
        "not_found",
        "billing",
        "too_large",
        "length",
    ];
    let is_refusal = |word: &&str| REFUSALS.iter().any(|refusal| word.contains(refusal));
    match status {
        _ if words.contains(&"tool_use_failed") => ModelMistake,
        Some(408 | 409 | 429 | 500..) => Unavailable,
        Some(_) => Rejected,
        None if words.iter().any(is_refusal) => Rejected,
        None => Unavailable,
    }
}

/// Whether `error` looks like a server's answer to a path that it does not serve.
pub(crate) fn is_about_path(error: &ProviderError) -> bool {
    match error.status {
        // An unknown model is a 404 too, but one with a code.
        Some(404 | 405) => error.code.as_deref().is_none_or(|code| code == "404"),
        // LM Studio says so with a success, and a web application sends its page.
        Some(200) => {
            error.message.starts_with("Unexpected endpoint")
                || error.kind == Malformed && error.message.contains("in: <")
        }
        _ => false,
    }
}

pub(crate) fn shorten(message: &mut String) {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
}
