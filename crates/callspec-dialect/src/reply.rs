//! Reading a reply within the limits of time and size.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use callspec_core::engine::{Completion, Deltas, Request};
use callspec_core::{Error, Result};
use callspec_http::{Limits, ResponseBody};
use http::Response;
use http::header::{CONTENT_TYPE, HeaderName};
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::clock::Clock;
use crate::sse::{Sse, SseEvent};
use crate::{Decoder, failure};

const MAX_ERROR_BYTES: usize = 64 << 10;

async fn next_chunk(clock: &mut Clock<'_>, body: &mut ResponseBody) -> Result<Option<Bytes>> {
    let Some(frame) = clock.watch(body.frame()).await? else {
        return Ok(None);
    };
    let frame = frame.map_err(failure::unreachable)?;
    Ok(Some(frame.into_data().unwrap_or_default()))
}

/// The body, and whether that is all of it.
pub(crate) async fn collect(
    clock: &mut Clock<'_>,
    body: &mut ResponseBody,
    limit: usize,
) -> Result<(Bytes, bool)> {
    // A body of one chunk is not copied.
    let mut first = Bytes::new();
    let mut joined = Vec::new();
    while let Some(chunk) = next_chunk(clock, body).await? {
        if first.is_empty() && joined.is_empty() {
            first = chunk;
        } else {
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
        if first.len() + joined.len() > limit {
            break;
        }
    }
    let bytes = if joined.is_empty() {
        first
    } else {
        joined.into()
    };
    let is_whole = bytes.len() <= limit;
    Ok((bytes, is_whole))
}

/// Not an `async fn`: the headers pin the connection's read buffer, so they go before the body is
/// read.
pub(crate) fn read_reply<'a, 'c, D: Decoder>(
    response: Response<ResponseBody>,
    request: &Request<'a>,
    clock: &'a mut Clock<'c>,
    limits: &'a Limits,
) -> impl Future<Output = Result<Completion>> + use<'a, 'c, D> {
    let (head, mut body) = response.into_parts();
    let header = |name: HeaderName| head.headers.get(name)?.to_str().ok();
    let content_type = header(CONTENT_TYPE).unwrap_or_default();
    let is_stream = content_type.starts_with("text/event-stream")
        || (request.stream() && !content_type.contains("json"));
    let request_id = header(const { HeaderName::from_static("x-request-id") })
        .or_else(|| header(const { HeaderName::from_static("request-id") }))
        .map(str::to_owned);
    let status = head.status;
    let deltas = request.deltas();
    let refusal = (!status.is_success()).then(|| Box::new(head));
    async move {
        let result = match refusal {
            Some(head) => {
                let text = Box::pin(collect(clock, &mut body, MAX_ERROR_BYTES))
                    .await
                    .map(|(text, _)| text)
                    .unwrap_or_default();
                Err(failure::refused(&head, &String::from_utf8_lossy(&text)))
            }
            None if is_stream => {
                let timeouts = clock.hand_over();
                let max_event_bytes = limits.max_event_bytes;
                let max_body_bytes = limits.max_body_bytes;
                let reading = deltas.read_reply(move |deltas| async move {
                    let timer = pin!(None);
                    let mut clock = Clock::new(timer, timeouts);
                    read_stream::<D>(body, &deltas, &mut clock, max_body_bytes, max_event_bytes)
                        .await
                });
                reading.await
            }
            None => read_whole::<D>(&mut body, clock, limits.max_body_bytes).await,
        };
        result.map_err(|mut error| {
            if let Error::Provider(error) = &mut error {
                error.status = Some(status.as_u16());
                error.request_id = request_id;
            }
            error
        })
    }
}

async fn read_whole<D: Decoder>(
    body: &mut ResponseBody,
    clock: &mut Clock<'_>,
    limit: usize,
) -> Result<Completion> {
    let (bytes, is_whole) = collect(clock, body, limit).await?;
    if !is_whole {
        return Err(failure::too_large("the reply", limit));
    }
    let mut decoder = D::default();
    decoder.body(failure::text(&bytes)?.trim_start_matches('\u{feff}'))?;
    decoder.finish()
}

async fn read_stream<D: Decoder>(
    mut body: ResponseBody,
    deltas: &Deltas,
    clock: &mut Clock<'_>,
    max_body_bytes: usize,
    max_event_bytes: usize,
) -> Result<Completion> {
    let mut decoder = D::default();
    let mut sse = Sse::new(max_event_bytes);
    let mut received = 0;
    loop {
        let chunk = match next_chunk(clock, &mut body).await {
            Ok(Some(chunk)) => chunk,
            ended => {
                // The last event may lack its blank line, or be cut short; the decoder knows if it
                // was needed.
                let last = sse.finish(|event| decode(&mut decoder, event, deltas));
                if let Err(error) = last
                    && !failure::is_malformed(&error)
                {
                    return Err(error);
                }
                return decoder
                    .finish()
                    .map_err(|error| ended.err().unwrap_or(error));
            }
        };
        received += chunk.len();
        if received > max_body_bytes {
            return Err(failure::too_large("the reply", max_body_bytes));
        }
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            if sse.next(&mut rest, |event| decode(&mut decoder, event, deltas))? {
                drain(body);
                return decoder.finish();
            }
            deltas.ready().await;
        }
    }
}

fn decode(decoder: &mut impl Decoder, event: SseEvent<'_>, deltas: &Deltas) -> Result<bool> {
    let data = failure::text(event.data)?.trim_ascii();
    if event.is_error {
        return Err(failure::reported(data));
    }
    // Anything else is some server's idea of a keep-alive.
    if data.starts_with(['{', '[']) {
        decoder.event(data, deltas)
    } else {
        Ok(false)
    }
}

/// Reads what follows the end marker, without keeping the caller waiting, so that the connection
/// can be used again.
fn drain(mut body: ResponseBody) {
    let mut cx = Context::from_waker(Waker::noop());
    if let Poll::Ready(None) = Pin::new(&mut body).poll_frame(&mut cx) {
        return;
    }
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let rest = http_body_util::Limited::new(body, MAX_ERROR_BYTES).collect();
        runtime.spawn(tokio::time::timeout(Duration::from_secs(1), rest));
    }
}
