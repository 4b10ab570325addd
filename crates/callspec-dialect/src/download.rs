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
    /// If they have yet to be downloaded. Pass the error on: the exchange fetches them and encodes
    /// again.
    pub fn base64(&mut self, media: &Media) -> Result<Arc<str>> {
        let url = match &media.source {
            MediaSource::Base64(data) => return Ok(data.clone()),
            MediaSource::Url(url) => url,
            _ => return Err(crate::unsupported("source of media")),
        };
        if let Some((_, data)) = self.fetched.iter().find(|(known, _)| known == url) {
            return Ok(data.clone());
        }
        self.wanted = Some(url.clone());
        Err(Error::Input("media has not been downloaded".into()))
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
        let request = Request::get(&uri)
            .header(USER_AGENT, "callspec")
            .body(Body::default())?;
        let response = client.fetch(request).await?;
        let status = response.status();
        let location = match response.headers().get(LOCATION) {
            Some(location) if status.is_redirection() => Some(location.to_str()?),
            _ => None,
        };
        match location {
            Some(to) if to.starts_with("//") => uri = format!("{scheme}:{to}").parse()?,
            Some(to) if to.starts_with('/') => {
                uri = format!("{scheme}://{authority}{to}").parse()?
            }
            Some(to) if to.parse::<Uri>().is_ok_and(|to| to.scheme().is_some()) => {
                uri = to.parse()?
            }
            Some(to) => {
                let (folder, _) = uri.path().rsplit_once('/').unwrap_or_default();
                uri = format!("{scheme}://{authority}{folder}/{to}").parse()?
            }
            None if status.is_success() => {
                let body = Limited::new(response.into_body(), MAX_DOWNLOAD_BYTES);
                return Ok(body.collect().await?.to_bytes());
            }
            None => return Err(format!("the server answered {status}").into()),
        }
    }
    Err("too many redirects".into())
}
