//! rmcp's streamable HTTP transport on callspec's client.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use callspec_core::error::BoxError;
use callspec_http::http::header::{ACCEPT, CONTENT_TYPE};
use callspec_http::http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, request,
};
use callspec_http::{Body, Client, ResponseBody};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::{BodyExt, Limited};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};
use tower::ServiceExt;

use crate::refusal::Refusal;

/// The same as rmcp's limit for a line on stdio.
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_CONCURRENT_CALLS: usize = 1024;
const SESSION: &str = "mcp-session-id";

type Headers = HashMap<HeaderName, HeaderValue>;
type Sent<T> = Result<T, StreamableHttpError<io::Error>>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

#[derive(Clone)]
pub(crate) struct Http {
    client: Client,
    /// What a server may quote, and an error must not.
    secrets: Arc<[String]>,
}

pub(crate) fn transport(
    client: Client,
    url: &str,
    headers: &[(String, String)],
) -> Result<StreamableHttpClientTransport<Http>, BoxError> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.max_concurrent_requests = MAX_CONCURRENT_CALLS;
    for (name, value) in headers {
        let mut value = HeaderValue::from_str(value)?;
        value.set_sensitive(true);
        config.custom_headers.insert(name.parse()?, value);
    }
    Ok(StreamableHttpClientTransport::with_client(
        Http {
            client,
            secrets: secrets_in(url, headers),
        },
        config,
    ))
}

fn head(method: Method, uri: &str, session: Option<&str>, headers: Headers) -> request::Builder {
    let mut head = Request::builder()
        .method(method)
        .uri(uri)
        .header(ACCEPT, "application/json, text/event-stream");
    if let Some(id) = session {
        head = head.header(SESSION, id);
    }
    for (name, value) in headers {
        head = head.header(name, value);
    }
    head
}

impl Http {
    /// The outer error is one on the way, and the inner one the server's.
    async fn send(
        &self,
        head: request::Builder,
        body: Body,
    ) -> Sent<Result<Response<Limited<ResponseBody>>, Refusal>> {
        let request = head.body(body).map_err(io::Error::other)?;
        let has_session = request.headers().contains_key(SESSION);
        let response = self
            .client
            .clone()
            .oneshot(request)
            .await
            .map_err(io::Error::other)?;
        let response = response.map(|body| Limited::new(body, MAX_RESPONSE_BYTES));
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let status = response.status();

        let body = response
            .collect()
            .await
            .map(|body| body.to_bytes())
            .unwrap_or_default();
        let mut body = String::from_utf8_lossy(&body).into_owned();
        for secret in self.secrets.iter() {
            body = body.replace(secret, "[redacted]");
        }
        Ok(Err(Refusal {
            status,
            body,
            has_session,
        }))
    }
}

/// The last word of each header, and the longer words of the URL's path and query.
fn secrets_in(url: &str, headers: &[(String, String)]) -> Arc<[String]> {
    const SHORTEST_SECRET: usize = 8;
    let of_url = url.split(['/', '?', '&', '=']).skip(3);
    let of_headers = headers
        .iter()
        .filter_map(|(_, value)| value.rsplit(' ').next());
    let words = of_url.chain(of_headers);
    words
        .filter(|word| word.len() >= SHORTEST_SECRET)
        .map(str::to_owned)
        .collect()
}

fn header_text(headers: &HeaderMap, name: &str) -> Option<String> {
    let value = headers.get(name)?;
    value.to_str().ok().map(str::to_owned)
}

fn events(response: Response<Limited<ResponseBody>>) -> Events {
    SseStream::new(response.into_body().map_err(io::Error::other)).boxed()
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<StreamableHttpPostResponse> {
        let head = head(Method::POST, &uri, session.as_deref(), headers)
            .header(CONTENT_TYPE, "application/json");
        let response = match self
            .send(head, serde_json::to_vec(&message)?.into())
            .await?
        {
            Ok(response) => response,
            Err(refusal) => return refusal.into_reply(&message),
        };
        let session = header_text(response.headers(), SESSION);
        let content_type = header_text(response.headers(), "content-type");
        if response.status() == StatusCode::ACCEPTED
            || !matches!(message, ClientJsonRpcMessage::Request(_))
        {
            Ok(StreamableHttpPostResponse::Accepted)
        } else if content_type.is_some_and(|given| given.starts_with("text/event-stream")) {
            Ok(StreamableHttpPostResponse::Sse(events(response), session))
        } else {
            let body = response.collect().await.map_err(io::Error::other)?;
            let reply = serde_json::from_slice(&body.to_bytes())?;
            Ok(StreamableHttpPostResponse::Json(reply, session))
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<()> {
        let head = head(Method::DELETE, &uri, Some(&session), headers);
        self.send(head, Body::default()).await??;
        Ok(())
    }

    /// Only resumes a reply that broke off: tools are listed once, so nothing that a server starts
    /// is of use.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<Events> {
        let last_event = last_event.ok_or(StreamableHttpError::ServerDoesNotSupportSse)?;
        let head = head(Method::GET, &uri, session.as_deref(), headers)
            .header("last-event-id", last_event);
        Ok(events(self.send(head, Body::default()).await??))
    }
}
