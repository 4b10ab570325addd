//! Images and files.

use std::sync::Arc;

use base64::Engine as _;
use serde::{Deserialize, Serialize};

/// An image or a file, such as a PDF.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Media {
    /// Its media type, in lower case.
    pub mime_type: String,
    /// Where its bytes are.
    pub source: MediaSource,
    /// A file name to show the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Where the bytes of a [`Media`] are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MediaSource {
    /// At this address.
    Url(String),
    /// Here, in standard base64.
    Base64(Arc<str>),
}

impl Media {
    /// Media from its type, such as `image/png` or `application/pdf`, and its source.
    pub fn new(mime_type: &str, source: MediaSource) -> Self {
        let essence = mime_type.split(';').next().unwrap_or_default();
        Self {
            mime_type: essence.trim().to_ascii_lowercase(),
            source,
            name: None,
        }
    }

    /// Media that is sent along with the request.
    pub fn bytes(mime_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::new(
            mime_type,
            MediaSource::Base64(
                base64::engine::general_purpose::STANDARD
                    .encode(bytes)
                    .into(),
            ),
        )
    }

    /// Media that is fetched from an address, or held in a base64 `data:` URL.
    pub fn url(mime_type: &str, url: &str) -> Self {
        let url = url.trim();
        let inline = url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"));
        Self::new(
            mime_type,
            inline.map_or_else(
                || MediaSource::Url(url.into()),
                |(_, data)| MediaSource::Base64(data.into()),
            ),
        )
    }

    /// Sets the file name.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Whether it is an image.
    pub fn is_image(&self) -> bool {
        self.mime_type.starts_with("image/")
    }

    pub(crate) fn memory_size(&self) -> usize {
        match &self.source {
            MediaSource::Url(url) => url.len(),
            MediaSource::Base64(data) => data.len(),
        }
    }
}
