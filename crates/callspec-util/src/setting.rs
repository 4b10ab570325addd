//! Keys and addresses, as people paste and save them.

/// `text` without the spaces, byte-order mark and quotes that copying or an environment file leaves
/// around it.
pub fn tidy(text: &str) -> &str {
    let text = trim(text);
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .map_or(text, trim)
}

/// An environment variable, [tidied](tidy), unless it is blank.
pub fn variable(name: &str) -> Option<String> {
    // One that is not UTF-8 must fail where it is used: taken for unset, it would send requests
    // somewhere else.
    let value = std::env::var_os(name)?;
    Some(tidy(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}

/// `text` without the spaces and invisible marks around it.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}')
}
