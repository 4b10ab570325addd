use std::fmt;

use callspec_core::engine::SecretString;
use callspec_core::error::BoxError;
use callspec_http::Client;

use callspec_util::setting::{tidy, trim};

use crate::Cloud;
use crate::token::TokenSource;

/// Where a provider is, and how to get in. The engine that is given it checks it.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    pub(crate) base_url: String,
    pub(crate) key: Option<SecretString>,
    pub(crate) headers: Vec<(String, SecretString)>,
    pub(crate) client: Option<Client>,
    pub(crate) provider: Option<String>,
    pub(crate) cloud: Option<Cloud>,
    pub(crate) token: Option<TokenSource>,
}

impl Endpoint {
    /// A server at `base_url`, with no key. Paths are added after its own.
    pub fn new(base_url: impl AsRef<str>) -> Self {
        let base_url = tidy(base_url.as_ref()).to_owned();
        Self {
            base_url,
            key: None,
            headers: Vec::new(),
            client: None,
            provider: None,
            cloud: None,
            token: None,
        }
    }

    /// The key. An empty one is no key.
    pub fn api_key(self, key: impl AsRef<str>) -> Self {
        let key = tidy(key.as_ref()).trim_start_matches("Bearer ");
        let key = tidy(key);
        Self {
            key: (!key.is_empty()).then(|| SecretString::from(key)),
            ..self
        }
    }

    /// Credentials that expire. `fetch` is awaited before every request and retry, and its token is
    /// sent as `Authorization: Bearer`, in place of any key. It should keep a token while that
    /// lasts, as the clouds' own libraries do.
    ///
    /// ```
    /// # use callspec_dialect::Endpoint;
    /// let endpoint = Endpoint::vertex("my-project", "global")
    ///     .token(|| async { Ok(std::env::var("ACCESS_TOKEN")?) });
    /// ```
    pub fn token<F>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self {
            token: Some(TokenSource::new(fetch)),
            ..self
        }
    }

    /// A header for every request, in place of any that the engine would send under that name. It
    /// is treated as a secret.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let name = name.as_ref().trim().to_owned();
        let value = trim(value.as_ref()).into();
        self.headers.push((name, value));
        self
    }

    /// The client, in place of the [shared](Client::shared) one.
    pub fn client(self, client: Client) -> Self {
        Self {
            client: Some(client),
            ..self
        }
    }

    /// The provider's name, for spans and for looking up its models.
    pub fn provider(self, name: impl Into<String>) -> Self {
        Self {
            provider: Some(name.into()),
            ..self
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The rest of an unchecked URL may hold a secret.
        let uri = self.base_url.parse::<http::Uri>().ok();
        f.debug_struct("Endpoint")
            .field("host", &uri.as_ref().and_then(http::Uri::host))
            .finish_non_exhaustive()
    }
}
