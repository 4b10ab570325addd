//! A citation as ChatKit's annotation.

use callspec_core::Citation;
use serde_json::{Value, json};

/// `text` is the message that it belongs to.
pub(super) fn annotation(citation: &Citation, text: &str) -> Value {
    let title = citation.title.as_deref().or(citation.url.as_deref());
    let title = title.unwrap_or("Document");
    let mut source = match citation.url.as_deref().filter(|url| is_web_page(url)) {
        Some(url) => json!({ "type": "url", "title": title, "url": url }),
        None => json!({ "type": "file", "title": title, "filename": title }),
    };
    if let Some(quote) = &citation.quote {
        source["description"] = quote.as_str().into();
    }
    let cited = citation.span.as_ref().and_then(|span| text.get(..span.end));
    let index = cited.unwrap_or(text).chars().count();
    json!({ "type": "annotation", "source": source, "index": index })
}

/// The address comes from the web, and the page makes a link of it.
fn is_web_page(url: &str) -> bool {
    let scheme = url.split_once("://").map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http")
}
