use std::sync::Arc;
use std::time::Duration;

use callspec_core::error::BoxError;
use callspec_core::{Error, Media, MediaSource, Result};
use callspec_http::Body;
use callspec_http::Client;
use http::header::{LOCATION, USER_AGENT};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};

const MAX_DOWNLOAD_BYTES: usize = 20 << 20;
const MAX_REDIRECTS: usize = 5;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// The bytes behind media URLs, for a provider that cannot fetch them itself.
#[derive(Debug, Default)]
pub struct Downloads {
    fetched: Vec<(String, Arc<str>)>,
    wanted: Option<String>,
}

impl Downloads {
    /// The media's bytes in base64.
    ///
    /// # Errors
    /// If they have yet to be downloaded. Pass the error on: the exchange fetches them and encodes again.
    pub fn base64(&mut self, media: &Media) -> Result<Arc<str>> {
        let url = match &media.source {
            MediaSource::Base64(data) => return Ok(data.clone()),
            MediaSource::Url(url) => url,
            _ => return Err(crate::unsupported("source of media")),
        };
        let known = self
            .fetched
            .iter()
            .find(|(known, _)| known == url)
            .map(|(_, data)| data.clone());
        known.ok_or_else(|| {
            self.wanted = Some(url.clone());
            Error::Input("media has not been downloaded".into())
        })
    }

    pub(crate) fn take_wanted(&mut self) -> Option<String> {
        self.wanted.take()
    }

    pub(crate) async fn fetch(&mut self, client: &Client, url: String) -> Result<()> {
        let fetched = tokio::time::timeout(DOWNLOAD_TIMEOUT, get(client, &url))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        // Its query and its password are secrets.
        let uri = url.parse::<Uri>().unwrap_or_default();
        let shown = format!("{}{}", uri.host().unwrap_or("a malformed URL"), uri.path());
        let bytes =
            fetched.map_err(|why| Error::Input(format!("{shown} cannot be downloaded: {why}")))?;
        let data = self.base64(&Media::bytes("", bytes))?;
        self.fetched.push((url, data));
        Ok(())
    }
}

async fn get(client: &Client, url: &str) -> Result<bytes::Bytes, BoxError> {
    let mut uri: Uri = url.parse()?;
    for _ in 0..=MAX_REDIRECTS {
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err("it is not an http or https URL".into());
        };
        let response = client
            .fetch(
                Request::get(&uri)
                    .header(USER_AGENT, "callspec")
                    .body(Body::default())?,
            )
            .await?;
        let status = response.status();
        match response
            .headers()
            .get(LOCATION)
            .filter(|_| status.is_redirection())
            .map(|to| to.to_str())
            .transpose()?
        {
            Some(to) if to.starts_with("//") => uri = format!("{scheme}:{to}").parse()?,
            Some(to) if to.starts_with('/') => {
                uri = format!("{scheme}://{authority}{to}").parse()?
            }
            Some(to) => uri = to.parse()?,
            None if status.is_success() => {
                return Ok(Limited::new(response.into_body(), MAX_DOWNLOAD_BYTES)
                    .collect()
                    .await?
                    .to_bytes());
            }
            None => return Err(format!("the server answered {status}").into()),
        }
    }
    Err("too many redirects".into())
}
