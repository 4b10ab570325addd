//! What the inspector and the mesh's dashboard share: their scripts and style, and who may see them.
//!
//! The scripts are modules that browsers run as they are, so nothing here needs a build step.
//!
//! ```
//! let own = [("index.html", "<title>Hello</title>")];
//! assert!(callspec_pages::file("/", &own).is_some());
//! assert!(callspec_pages::file("/waterfall.js", &own).is_some());
//! ```

use callspec_http_server::{Reply, bytes, header, is_loopback_host};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

/// Lists the files with these names in a folder beside the calling module, for [`file()`].
#[macro_export]
macro_rules! files {
    ($folder:literal: $($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!($folder, "/", $name)))),+]
    };
}

const SHARED: &[(&str, &str)] = files!("shared": "api.js", "dom.js", "format.js", "json.js", "page.js", "style.css", "usage.js", "waterfall.js");

/// The reply for the file at `path`: one of a page's `own`, by name and content, or a shared one.
/// No file holds any data, so none needs a key.
pub fn file(path: &str, own: &[(&str, &'static str)]) -> Option<Reply> {
    let wanted = match path.trim_start_matches('/') {
        "" => "index.html",
        name => name,
    };
    let (name, content) = own.iter().chain(SHARED).find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html",
        Some("css") => "text/css",
        _ => "text/javascript",
    };
    let mut reply = bytes(content_type, *content);
    let headers = reply.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    // The modules of two releases must not meet.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Some(reply)
}

/// For a server on loopback that has no key: whether a request is from a local program or from the
/// server's own page. All that keeps another web page out is what its browser says of it.
pub fn is_local(request: &Parts) -> bool {
    let headers = &request.headers;
    let is_own =
        |origin: &str| origin.split_once("://").map(|(_, host)| host) == header(headers, "host");
    is_loopback_host(request)
        && header(headers, "origin").is_none_or(is_own)
        && header(headers, "sec-fetch-site")
            .is_none_or(|site| matches!(site, "same-origin" | "none"))
}

/// The key that a request carries in `X-API-Key`, or as a bearer token. Empty if it has none.
pub fn given_key(headers: &HeaderMap) -> &str {
    header(headers, "x-api-key")
        .or_else(|| header(headers, "authorization")?.strip_prefix("Bearer "))
        .unwrap_or_default()
}
