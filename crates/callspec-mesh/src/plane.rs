//! Requests to the control plane, or to the next one when that does not answer.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use callspec_core::engine::{ExposeSecret, SecretString};
use callspec_core::{Error, Result};
use callspec_http::{Client, Delivery};
use callspec_http_server::read_body;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::MeshError;
use callspec_mesh_protocol::MAX_BODY_BYTES;

/// How long a plane may be away: enough for a restart.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a quick request waits for a plane before it tries the next. Well under the time in
/// which a node must be heard.
const SILENCE: Duration = Duration::from_secs(4);
/// Room for what the plane wraps around a result.
const MAX_REPLY_BYTES: usize = 2 * MAX_BODY_BYTES;

pub(crate) struct Planes {
    urls: Vec<String>,
    current: AtomicUsize,
    /// Whether the plane is `callspec-control`, which knows idempotency keys and batches.
    pub(crate) is_ours: AtomicBool,
    headers: HeaderMap,
    client: Client,
}

pub(crate) struct Message {
    pub(crate) path: String,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// Without one it is a GET.
    pub(crate) body: Option<Bytes>,
}

impl Message {
    pub(crate) fn post(path: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            path: path.into(),
            headers: Vec::new(),
            body: Some(body.into()),
        }
    }
}

impl Planes {
    pub(crate) fn new(
        urls: Vec<String>,
        key: Option<&SecretString>,
        client: Client,
    ) -> Result<Self> {
        let is_valid = |url: &String| {
            url.parse::<Uri>().is_ok_and(|uri| {
                matches!(uri.scheme_str(), Some("http" | "https")) && !url.contains(['@', '?'])
            })
        };
        if !urls.iter().all(is_valid) {
            return Err(Error::Config(
                "the control plane's URL must look like http://host:port".into(),
            ));
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if let Some(key) = key {
            let unsendable =
                |_| Error::Config("the mesh's key has a character that cannot be sent".into());
            let mut value = HeaderValue::from_str(key.expose_secret()).map_err(unsendable)?;
            value.set_sensitive(true);
            headers.insert("x-api-key", value);
        }
        Ok(Self {
            urls,
            current: AtomicUsize::new(0),
            is_ours: AtomicBool::new(false),
            headers,
            client,
        })
    }

    /// Sends `message` until some plane answers. If one may have got it already, only if
    /// `is_repeatable`, and then without the header `only_first`. A plane that says nothing for
    /// `silence` counts as gone.
    pub(crate) async fn send(
        &self,
        message: &Message,
        is_repeatable: bool,
        only_first: Option<&'static str>,
        silence: Duration,
    ) -> Result<Response<Bytes>, MeshError> {
        // The plane would hang up on it half way, which looks like a plane that has died.
        if message
            .body
            .as_ref()
            .is_some_and(|body| body.len() > MAX_BODY_BYTES)
        {
            return Err(MeshError::Refused(format!(
                "the request is larger than {} MiB",
                MAX_BODY_BYTES >> 20
            )));
        }
        let mut failing_since = None;
        let mut pause = Duration::ZERO;
        let mut marker = only_first;
        loop {
            let at = self.current.load(Relaxed);
            let mut request = self
                .request(at, message)
                .map_err(|why| MeshError::Refused(format!("the request cannot be sent: {why}")))?;
            if let Some(name) = marker {
                let name = HeaderName::from_static(name);
                request
                    .headers_mut()
                    .insert(name, HeaderValue::from_static("1"));
            }
            let started = Instant::now();
            let reply = timeout(silence, self.client.send(request))
                .await
                .unwrap_or_else(|silent| Err(silent.into()));
            let (why, delivery) = match reply.map(Response::into_parts) {
                Ok((head, body)) => match read_body(body, MAX_REPLY_BYTES).await {
                    Ok(body) => return Ok(Response::from_parts(head, body)),
                    Err(refusal) => (refusal.message, Delivery::Unknown),
                },
                Err(error) => {
                    let cause = error
                        .source()
                        .map_or(error.to_string(), ToString::to_string);
                    (cause, Delivery::of(&error))
                }
            };
            // A plane that dies during a long call gets the whole of our patience.
            if started.elapsed() >= PATIENCE {
                failing_since = None;
            }
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            let may_run_twice = delivery == Delivery::Unknown && !is_repeatable;
            if failing_for > PATIENCE || delivery == Delivery::Forbidden || may_run_twice {
                return Err(MeshError::Unavailable(format!("{}: {why}", self.urls[at])));
            }
            if delivery == Delivery::Unknown {
                marker = None;
            }
            let next = (at + 1) % self.urls.len();
            let _ = self.current.compare_exchange(at, next, Relaxed, Relaxed);
            sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(10), Duration::from_millis(500));
        }
    }

    /// A request that is quick and safe to repeat, and its JSON.
    pub(crate) async fn ask(&self, message: &Message) -> Result<Value, MeshError> {
        let silence = if self.urls.len() > 1 {
            SILENCE
        } else {
            Duration::MAX
        };
        let attempts = async {
            loop {
                let reply = self.send(message, true, None, silence).await?;
                if !reply.status().is_server_error() {
                    return Ok(reply);
                }
                sleep(Duration::from_millis(500)).await;
            }
        };
        let reply = timeout(2 * PATIENCE, attempts)
            .await
            .map_err(|_| MeshError::Unavailable("the control plane keeps failing".into()))??;
        let json: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        if reply.status().is_success() {
            return Ok(json);
        }
        let message = json["message"].as_str().or(json["error"].as_str());
        Err(MeshError::Refused(
            message.map_or_else(|| reply.status().to_string(), str::to_owned),
        ))
    }

    fn request(&self, at: usize, message: &Message) -> http::Result<Request<callspec_http::Body>> {
        let mut request = Request::new(message.body.clone().map(Into::into).unwrap_or_default());
        *request.method_mut() = if message.body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        *request.uri_mut() = format!("{}/api/v1/{}", self.urls[at], message.path).try_into()?;
        *request.headers_mut() = self.headers.clone();
        for (name, value) in &message.headers {
            request
                .headers_mut()
                .insert(*name, HeaderValue::from_bytes(value.as_bytes())?);
        }
        Ok(request)
    }
}
