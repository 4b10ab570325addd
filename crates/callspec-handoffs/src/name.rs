use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const PREFIX: &str = "transfer_to_";
const MAX_LEN: usize = 60;

/// `transfer_to_<agent>`, with `_2`, `_3` and so on added until it is free.
pub(crate) fn tool_name(agent: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let base = slug(agent);
    let fit = |suffix: String| {
        let room = MAX_LEN - PREFIX.len() - suffix.len();
        let stem = base[..base.len().min(room)].trim_end_matches('_');
        format!("{PREFIX}{stem}{suffix}")
    };
    let suffixes =
        std::iter::once(String::new()).chain((2..).map(|number: u64| format!("_{number}")));
    suffixes
        .map(fit)
        .find(|name| !is_taken(name))
        .unwrap_or_default()
}

/// The name in lower-case ASCII, or a hash of it if it has no Latin letter or digit.
fn slug(name: &str) -> String {
    let plain: String = name
        .nfkd()
        .filter(|&c| !is_combining_mark(c))
        .flat_map(char::to_lowercase)
        .collect();
    let words: Vec<_> = plain
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        format!("u{}", callspec_util::hex(&Sha256::digest(name)[..6]))
    } else {
        words.join("_")
    }
}
