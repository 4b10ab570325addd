//! Telling that a request was refused for its size, which every provider words differently.

use callspec_core::error::{ProviderError, ProviderErrorKind};

const CODES: [&str; 4] = [
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "string_above_max_length",
];

/// In lower case.
const PHRASES: [&str; 17] = [
    "context length",
    "context limit",
    "context size",
    "context window",
    "exceed the configured limit",
    "exceeded model token limit",
    "input is too long",
    "input length exceeds",
    "input token count",
    "maximum model length",
    "maximum prompt length",
    "payload size exceeds",
    "prompt is too long",
    "prompt token count",
    "prompt too long",
    "range of input length",
    "reduce the length of the messages",
];

/// The model's limit follows one of these directly.
const BEFORE_LIMIT: [&str; 13] = [
    "maximum context length is ",
    "maximum context length (",
    "maximum context length of ",
    "context length of only ",
    "context size (",
    "maximum prompt length is ",
    "maximum model length of ",
    "tokens allowed (",
    "tokens allowed ",
    "model token limit: ",
    "configured limit of ",
    "exceeds the limit of ",
    " > ",
];

const PAYLOAD_TOO_LARGE: u64 = 413;

/// Gives `error` its kind and the limit that it states, if it is about the request's size.
pub(crate) fn recognise(error: &mut ProviderError, status: Option<u64>) {
    let message = error.message.to_lowercase();
    if message.contains("request too large") && message.contains("tokens per min") {
        error.kind = ProviderErrorKind::ContextOverflow;
        error.context_window = number_after(": limit ", &message);
        error.is_account_limit = true;
        return;
    }
    // Any other rate limit passes, though it speaks of tokens too.
    if matches!(status, Some(401..=404 | 429)) {
        return;
    }
    let has_code = error
        .code
        .as_deref()
        .is_some_and(|code| CODES.contains(&code));
    let has_phrase = PHRASES.iter().any(|phrase| message.contains(phrase));
    if has_code || has_phrase || status == Some(PAYLOAD_TOO_LARGE) {
        error.kind = ProviderErrorKind::ContextOverflow;
        error.context_window = BEFORE_LIMIT
            .iter()
            .find_map(|words| number_after(words, &message));
    }
}

fn number_after(words: &str, message: &str) -> Option<u32> {
    let (_, text) = message.split_once(words)?;
    let digits = text.chars().take_while(|c| c.is_ascii_digit() || *c == ',');
    String::from_iter(digits.filter(char::is_ascii_digit))
        .parse()
        .ok()
}
