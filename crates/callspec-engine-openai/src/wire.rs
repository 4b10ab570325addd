//! What the two protocols have in common.

use std::borrow::Cow;

use callspec_core::{Error, Media, MediaSource, Result, Schema, ToolResult, Usage};
use callspec_dialect::unsupported;
use callspec_dialect::{Api, Auth, Endpoint, Loose, Strict, WriteJson, parse};
use callspec_http::http::Uri;
use callspec_util::media::PDF;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The path, name and provider of each protocol.
const DIALECTS: [(&str, &str, &str); 2] = [
    ("/chat/completions", "Chat Completions", "openai-chat"),
    ("/responses", "Responses", "openai"),
];

const STRICT: Strict = Strict {
    all_required: true,
    recursion: true,
    constraints: &[
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minItems",
        "maxItems",
    ],
    types_beside_enum: true,
};

/// The server at `endpoint`, and the URL of its `path`.
pub(crate) fn connect(endpoint: Endpoint, path: &str) -> Result<(Api, Uri)> {
    let api = Api::new(endpoint, "openai", Auth::Bearer, &[])?.expecting_version();
    for (other_path, dialect, provider) in DIALECTS {
        if other_path != path && api.ends_with(other_path) {
            return Err(Error::Config(format!(
                "the base URL is that of {dialect}: use its engine, or the provider `{provider}`"
            )));
        }
    }
    // The clouds' consoles show addresses with none, or only a part, of this prefix.
    let prefix = match api.cloud() {
        Some(_) if api.ends_with("/openai") => "/v1",
        Some(_) if !api.has_segment("openai") && !api.has_segment("v1") => "/openai/v1",
        _ => "",
    };
    let uri = api.uri(&format!("{prefix}{path}"))?;
    Ok((api, uri))
}

/// The answer's format. A schema that strict mode cannot express is sent as it is, and only guides
/// the model.
pub(crate) fn json_schema_format(schema: &Schema) -> Value {
    let strict = STRICT.convert(schema.json());
    json!({
        "name": "answer",
        "strict": strict.is_some(),
        "schema": strict.as_ref().unwrap_or(schema.json()),
    })
}

pub(crate) fn write_url(out: &mut Vec<u8>, media: &Media) -> Result<()> {
    match &media.source {
        MediaSource::Url(url) => {
            out.json(url);
        }
        MediaSource::Base64(data) => write_data_url(out, media, data),
        _ => return Err(unsupported("source of media")),
    }
    Ok(())
}

pub(crate) fn write_data_url(out: &mut Vec<u8>, media: &Media, base64: &str) {
    out.json(&format_args!("data:{};base64,{base64}", media.mime_type));
}

/// OpenAI refuses a file without a name.
pub(crate) fn file_name(media: &Media) -> &str {
    match &media.name {
        Some(name) => name,
        None if media.mime_type == PDF => "document.pdf",
        None => "document",
    }
}

/// Some servers send arguments as JSON text, and some as the JSON itself.
pub(crate) fn arguments_text(raw: Option<&RawValue>) -> Result<String> {
    match raw.map_or("", |raw| raw.get()) {
        quoted if quoted.starts_with('"') => parse(quoted),
        json => Ok(json.to_owned()),
    }
}

/// The protocols have no flag for a failed tool, so the text has to say it.
pub(crate) fn result_text(result: &ToolResult) -> Cow<'_, str> {
    if result.is_error {
        format!("Error: {}", result.text).into()
    } else {
        result.text.as_str().into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(crate) struct TokenDetails<'a> {
    cached_tokens: Loose<'a>,
    cache_write_tokens: Loose<'a>,
    reasoning_tokens: Loose<'a>,
}

impl TokenDetails<'_> {
    pub(crate) fn update(input: &Option<Self>, output: &Option<Self>, usage: &mut Usage) {
        if let Some(details) = input {
            details.cached_tokens.update(&mut usage.cached_input_tokens);
            details
                .cache_write_tokens
                .update(&mut usage.cache_write_tokens);
        }
        if let Some(details) = output {
            details.reasoning_tokens.update(&mut usage.reasoning_tokens);
        }
    }
}
