//! One exchange with a provider: encode, send, read, and retry.
//!
//! A request is sent again only while none of its reply has been shown. Every provider error has
//! the endpoint's secrets redacted before it is logged or returned.

use std::fmt;

use callspec_core::engine::{Completion, ExposeSecret, Request, SecretString, Target};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Error, Result};
use callspec_http::Body;
use callspec_http::{Client, Delivery};
use callspec_models::Model;
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use crate::Endpoint;
use crate::clock::{Clock, Timeouts};
use crate::reply::read_reply;
use crate::retry::Retry;
use crate::token::TokenSource;
use crate::{Cloud, Decoder, Downloads, failure};

/// Shorter values are placeholders, and would blot out ordinary words.
const SHORTEST_SECRET: usize = 8;
const USUAL_REPLY_HEADERS: usize = 16;

/// How a dialect sends its key.
#[derive(Debug, Clone, Copy)]
pub enum Auth {
    /// As `Authorization: Bearer`.
    Bearer,
    /// In the header of this name.
    Header(&'static str),
}

/// A checked [`Endpoint`], ready for requests.
#[derive(Clone)]
pub struct Api {
    client: Client,
    /// With no trailing slash and no query.
    base: String,
    query: String,
    host: String,
    headers: HeaderMap,
    secrets: Vec<SecretString>,
    provider: String,
    cloud: Option<Cloud>,
    token: Option<TokenSource>,
    /// Whether the base URL lacks the `/v1` that most servers of the dialect have.
    lacks_version: bool,
}

impl Api {
    /// Checks `endpoint`. `provider` and `headers` are the dialect's defaults, which the endpoint's
    /// own replace.
    ///
    /// # Errors
    /// [`Error::Config`] for a URL, key or header that cannot be sent.
    pub fn new(
        endpoint: Endpoint,
        provider: &str,
        auth: Auth,
        headers: &[(&str, &str)],
    ) -> Result<Self> {
        let (uri, host) = check_url(&endpoint.base_url)?;
        let auth = match endpoint.cloud {
            Some(Cloud::Azure) => Auth::Header("api-key"),
            Some(Cloud::Bedrock) => Auth::Bearer,
            _ => auth,
        };
        let headers = request_headers(&endpoint, auth, headers)?;
        let secrets = secrets_of(&endpoint);
        let client = match endpoint.client {
            Some(client) => client,
            None => Client::shared()?,
        };
        let scheme = uri.scheme_str().unwrap_or_default();
        let path = uri.path().trim_end_matches('/');
        Ok(Self {
            client,
            base: format!("{scheme}://{host}{path}"),
            query: uri.query().unwrap_or_default().to_owned(),
            host,
            headers,
            secrets,
            provider: endpoint.provider.unwrap_or_else(|| provider.to_owned()),
            cloud: endpoint.cloud,
            token: endpoint.token,
            lacks_version: false,
        })
    }

    /// For a dialect whose base URLs usually end in `/v1`. If this one does not, an error that may
    /// be due to that says so.
    #[must_use]
    pub fn expecting_version(mut self) -> Self {
        self.lacks_version = self.cloud.is_none() && !self.ends_with("/v1");
        self
    }

    /// Drops the end of the base URL's path from the segment `name` on, for an address that was
    /// pasted with more than its base.
    #[must_use]
    pub fn cut_at_segment(mut self, name: &str) -> Self {
        let segments = self.base.split('/').enumerate();
        let kept = segments.take_while(|(index, segment)| *index < 3 || *segment != name);
        self.base = Vec::from_iter(kept.map(|(_, segment)| segment)).join("/");
        self
    }

    /// The same server, with `value` added to the comma-separated list in the header `name`.
    ///
    /// # Errors
    /// [`Error::Config`] for a header that cannot be sent.
    pub fn with_listed(mut self, name: &str, value: &str) -> Result<Self> {
        let list = match self
            .headers
            .get(name)
            .and_then(|listed| listed.to_str().ok())
        {
            Some(listed) => format!("{listed},{value}"),
            None => value.to_owned(),
        };
        insert_sensitive(&mut self.headers, name, &list)?;
        Ok(self)
    }

    /// What the table has for the model `name` at this provider.
    pub fn model(&self, name: &str) -> Option<Model> {
        callspec_models::find(&self.provider, name)
    }

    /// The cloud that the server belongs to.
    pub fn cloud(&self) -> Option<Cloud> {
        self.cloud
    }

    /// Whether the base URL's path has the segment `name`.
    pub fn has_segment(&self, name: &str) -> bool {
        self.base.split('/').skip(3).any(|segment| segment == name)
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    /// The server's host, with any port.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The target of this server in `dialect`.
    pub fn target(&self, dialect: &str, quirks: impl std::hash::Hash) -> Target {
        Target::new(&format!("{dialect} {}", self.host), quirks)
    }

    /// Whether the base URL's path ends with `suffix`.
    pub fn ends_with(&self, suffix: &str) -> bool {
        self.base.ends_with(suffix)
    }

    /// The base URL with `path` added, unless it was pasted with that already. `path` may have a
    /// query.
    ///
    /// # Errors
    /// If the result is no URL.
    pub fn uri(&self, path: &str) -> Result<Uri> {
        let base = self.base.strip_suffix(path).unwrap_or(&self.base);
        let joint = if self.query.is_empty() {
            ""
        } else if path.contains('?') {
            "&"
        } else {
            "?"
        };
        Uri::try_from(format!("{base}{path}{joint}{}", self.query))
            .map_err(|_| Error::Config(format!("{path:?} cannot be part of a URL")))
    }

    /// As [`uri`](Api::uri), for the path `{collection}/{model}:{method}`.
    ///
    /// # Errors
    /// [`Error::Config`] for a name that would be more than one segment of the path.
    pub fn model_uri(&self, collection: &str, model: &str, method: &str) -> Result<Uri> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-._@".contains(&byte);
        if !model.bytes().all(is_legal) {
            return Err(Error::Config(format!(
                "{model:?} cannot be the name of a model at {}",
                self.provider
            )));
        }
        self.uri(&format!("{collection}/{model}:{method}"))
    }

    /// Posts the body that `encode` makes and reads the reply with a `D`, within the client's
    /// timeouts, retrying for as long as nothing was shown. The reply is signed with `target`.
    ///
    /// # Errors
    /// [`Error::Provider`], or the error of `encode`.
    pub async fn exchange<D: Decoder>(
        &self,
        uri: &Uri,
        target: &Target,
        request: &Request<'_>,
        encode: impl Fn(&mut Downloads) -> Result<Body>,
    ) -> Result<Completion> {
        if request.model().is_empty() {
            return Err(Error::Config(
                "the agent has an engine but no model: name one with `.model(..)`".into(),
            ));
        }
        let limits = self.client.limits();
        let mut retry = Retry::default();
        let mut downloads = Downloads::default();
        let timer = std::pin::pin!(None);
        let mut clock = Clock::new(timer, Timeouts::start(limits, request.stream()));
        loop {
            let body = match encode(&mut downloads) {
                Ok(body) => body,
                Err(error) => {
                    let url = downloads.take_wanted().ok_or(error)?;
                    Box::pin(downloads.fetch(&self.client, url)).await?;
                    continue;
                }
            };
            let mut token = None;
            let mut was_unsent = false;
            let error = 'attempt: {
                if let Some(source) = &self.token {
                    match clock.watch(Box::pin(source.get())).await.flatten() {
                        Ok(fresh) => token = Some(fresh),
                        Err(error) => break 'attempt error,
                    }
                }
                let post = self.post(uri, body, token.as_ref(), request.stream())?;
                let response = match clock.watch(Box::pin(self.client.send(post))).await {
                    Ok(Ok(response)) => response,
                    Ok(Err(error)) => {
                        break 'attempt match error.downcast::<callspec_http::SendError>() {
                            Ok(failed) => {
                                was_unsent = failed.delivery == Delivery::Unsent;
                                failure::unreachable(failed.cause)
                            }
                            Err(error) => failure::unreachable(error),
                        };
                    }
                    Err(timed_out) => break 'attempt timed_out,
                };
                match read_reply::<D>(response, request, &mut clock, limits).await {
                    Ok(mut completion) => {
                        target.sign(&mut completion.item);
                        return Ok(completion);
                    }
                    Err(error) => error,
                }
            };
            let Error::Provider(mut error) = error else {
                return Err(error);
            };
            self.describe(&mut error, token.as_ref());
            let delay = match retry.after(&error, was_unsent, limits) {
                Some(delay) if clock.has_time_for(delay) && !request.deltas().shown() => delay,
                _ => return Err(Error::Provider(error)),
            };
            tracing::debug!(
                host = self.host,
                status = error.status,
                code = error.code,
                ?delay,
                "retrying"
            );
            Box::pin(tokio::time::sleep(delay)).await;
            if !was_unsent {
                Box::pin(clock.pause_for(request.wait_to_resend())).await;
            }
        }
    }

    fn post(
        &self,
        uri: &Uri,
        body: Body,
        token: Option<&SecretString>,
        is_streamed: bool,
    ) -> Result<http::Request<Body>> {
        let mut post = http::Request::new(body);
        *post.method_mut() = Method::POST;
        *post.uri_mut() = uri.clone();
        // hyper reads the reply's headers into this map. Room for them saves it from growing twice,
        // which matters beside one short reply. A stream is better off with less memory.
        let room = if is_streamed {
            self.headers.len()
        } else {
            USUAL_REPLY_HEADERS
        };
        let headers = post.headers_mut();
        headers.reserve(room);
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
        if let Some(token) = token {
            let value = format!("Bearer {}", token.expose_secret());
            insert_sensitive(post.headers_mut(), AUTHORIZATION.as_str(), &value)?;
        }
        Ok(post)
    }

    fn describe(&self, error: &mut ProviderError, token: Option<&SecretString>) {
        error.host = Some(self.host.clone());
        let is_about_path = self.lacks_version && failure::is_about_path(error);
        let token = token.filter(|token| token.expose_secret().len() >= SHORTEST_SECRET);
        for secret in self.secrets.iter().chain(token) {
            let texts = [
                Some(&mut error.message),
                error.code.as_mut(),
                error.request_id.as_mut(),
            ];
            for text in texts.into_iter().flatten() {
                *text = text.replace(secret.expose_secret(), "[redacted]");
            }
        }
        // Only now, or a key could be cut in two and half of it survive.
        failure::shorten(&mut error.message);
        if is_about_path {
            error.kind = ProviderErrorKind::Rejected;
            error
                .message
                .push_str(" (check the base URL: on most servers it ends in /v1)");
        }
    }
}

/// The headers of every request. The endpoint's own replace the key, which replaces `defaults`.
fn request_headers(
    endpoint: &Endpoint,
    auth: Auth,
    defaults: &[(&str, &str)],
) -> Result<HeaderMap> {
    let user_agent = concat!("callspec/", env!("CARGO_PKG_VERSION"));
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(USER_AGENT, HeaderValue::from_static(user_agent));
    for (name, value) in defaults {
        insert_sensitive(&mut headers, name, value)?;
    }
    if let Some(key) = &endpoint.key
        && endpoint.token.is_none()
    {
        let key = key.expose_secret();
        match auth {
            Auth::Bearer => insert_sensitive(
                &mut headers,
                AUTHORIZATION.as_str(),
                &format!("Bearer {key}"),
            )?,
            Auth::Header(name) => insert_sensitive(&mut headers, name, key)?,
        }
    }
    for (name, value) in &endpoint.headers {
        insert_sensitive(&mut headers, name, value.expose_secret())?;
    }
    Ok(headers)
}

fn insert_sensitive(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    let unsendable = || {
        Error::Config(format!(
            "the key or value for the header {name:?} has a character that cannot be sent"
        ))
    };
    if !value.is_ascii() {
        return Err(unsendable());
    }
    let name = HeaderName::try_from(name).map_err(|_| unsendable())?;
    let mut value = HeaderValue::from_str(value).map_err(|_| unsendable())?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

/// What to redact: the key, and the last word of each header, which leaves out any scheme.
fn secrets_of(endpoint: &Endpoint) -> Vec<SecretString> {
    let mut secrets = Vec::from_iter(endpoint.key.clone());
    for (_, value) in &endpoint.headers {
        if let Some(last_word) = value.expose_secret().rsplit(' ').next() {
            secrets.push(SecretString::from(last_word));
        }
    }
    secrets.retain(|secret| secret.expose_secret().len() >= SHORTEST_SECRET);
    secrets
}

/// No message quotes the URL, which may hold a secret.
fn check_url(url: &str) -> Result<(Uri, String)> {
    let refuse = |why| Error::Config(format!("the base URL {why}"));
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| [Some(&Scheme::HTTP), Some(&Scheme::HTTPS)].contains(&uri.scheme()));
    let uri =
        uri.ok_or_else(|| refuse("must look like https://host/path or http://host:port/path"))?;
    let host = uri
        .authority()
        .map(|authority| authority.as_str().to_ascii_lowercase())
        .unwrap_or_default();
    if host.contains('@') {
        return Err(refuse(
            "must not hold a name or password: use `api_key` or a header",
        ));
    }
    // A port that does not parse is still part of the authority.
    let is_bare_host = uri
        .host()
        .is_some_and(|name| !name.is_empty() && name.len() >= host.len());
    if uri.port().is_none() && !is_bare_host {
        return Err(refuse("has a bad host or port"));
    }
    Ok((uri, host))
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("provider", &self.provider)
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}
