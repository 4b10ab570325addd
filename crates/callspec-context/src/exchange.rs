//! One request of an agent: shorten it, send it, and shorten it further while it is refused.
//!
//! A resumed turn must make as many attempts as the run that it replays. Whether another follows
//! therefore depends only on the outcome of the last, and never on what this process has learned.

use callspec_core::engine::{Completion, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::layer::{ModelRequest, ModelResponse, Next};
use callspec_core::{BoxFuture, Error, Result};

use crate::options::Options;
use crate::shorten::Shortener;

/// What became of one attempt. It is small, since it is kept for as long as the model replies.
enum Attempt {
    Answered(ModelResponse),
    /// The request and its reply had this many tokens.
    CutOff(u64),
    Refused(Box<ProviderError>),
}

/// This is no `async fn`, which would keep a second copy of its arguments.
pub(crate) fn send<'a>(
    options: &'a Options,
    request: ModelRequest,
    next: Next<'a, ModelRequest>,
) -> BoxFuture<'a, Result<ModelResponse>> {
    let mut is_replayed = request.is_replayed();
    let mut shortener = Shortener::new(options, request, next);
    Box::pin(async move {
        if !is_replayed && shortener.is_needed() {
            Box::pin(shortener.shorten()).await?;
        }
        let mut was_cut_off = false;
        loop {
            let result = next.run(shortener.view.request.clone()).await;
            match judge(result, &shortener, was_cut_off)? {
                Attempt::Answered(response) => {
                    shortener.confirm(&response.completion);
                    shortener.view.keep_held().await?;
                    return Ok(response);
                }
                Attempt::CutOff(tokens) => {
                    was_cut_off = true;
                    if !is_replayed {
                        Box::pin(shortener.make_room_for_reply(tokens)).await?;
                    }
                }
                Attempt::Refused(refusal) => {
                    is_replayed = refusal.is_replayed;
                    if !is_replayed {
                        Box::pin(shortener.recover(&refusal)).await?;
                    }
                }
            }
        }
    })
}

fn judge(
    result: Result<ModelResponse>,
    shortener: &Shortener<'_>,
    was_cut_off: bool,
) -> Result<Attempt> {
    Ok(match result {
        Ok(response) if !was_cut_off && lacked_room(shortener, &response.completion) => {
            Attempt::CutOff(response.completion.usage.total_tokens())
        }
        Ok(response) => Attempt::Answered(response),
        Err(error) => Attempt::Refused(overflow(error)?),
    })
}

/// `error` as a refusal for size. Any other is passed on.
pub(crate) fn overflow(error: Error) -> Result<Box<ProviderError>> {
    match error {
        Error::Provider(error) if error.kind == ProviderErrorKind::ContextOverflow => Ok(error),
        error => Err(error),
    }
}

/// Whether a reply seems to be cut off because the context was full. A server may take such a
/// request for ever, so no refusal would come.
fn lacked_room(shortener: &Shortener<'_>, reply: &Completion) -> bool {
    let usage = &reply.usage;
    let own_limit = shortener.view.request.settings().max_output_tokens;
    reply.finish == Finish::Truncated
        && usage.output_tokens < usage.input_tokens / 4
        && own_limit.is_none_or(|limit| usage.output_tokens < u64::from(limit))
        && shortener.may_be_full(usage.total_tokens())
}
