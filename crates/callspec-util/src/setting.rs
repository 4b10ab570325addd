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

/// A Postgres URL in which libpq's `sslrootcert=system` is spelled as sqlx understands it. That
/// means the system's roots, which sqlx trusts anyway, and checking the server's name by default.
///
/// ```
/// let url = callspec_util::setting::postgres_url("postgres://db.example/app?sslrootcert=system");
/// assert_eq!(url, "postgres://db.example/app?sslmode=verify-full");
/// ```
pub fn postgres_url(url: &str) -> String {
    let url = tidy(url);
    let Some((base, query)) = url.split_once('?') else {
        return url.to_owned();
    };
    let mut options = Vec::from_iter(query.split('&'));
    if let Some(at) = options
        .iter()
        .position(|option| *option == "sslrootcert=system")
    {
        options.remove(at);
        // A mode that the URL states comes later, and wins.
        options.insert(0, "sslmode=verify-full");
    }
    format!("{base}?{}", options.join("&"))
}
