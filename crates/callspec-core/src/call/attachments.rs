//! Going on without the attachments of earlier turns.
//!
//! A link expires, a file does not suit the next provider, or they add up to more than a request
//! may hold. A failed turn does not move the window, so such a session would otherwise never answer
//! again.

use super::run::Run;
use crate::error::ProviderErrorKind;
use crate::layer::{Layer, ModelRequest, ModelResponse, Next};
use crate::{BoxFuture, Error, History, Item, Media, MediaSource, Part, Result, Usage};

const PLACEHOLDER: &str = "\n[An attachment was here, which can no longer be shown.]";

/// Sends a refused request again without earlier turns' links, and then without their files.
pub(super) struct ShedAttachments<'a> {
    pub(super) run: &'a Run,
}

impl Layer for ShedAttachments<'_> {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let run = self.run;
        let Some(message) = run.scope.message() else {
            return next.run(request);
        };
        if !run.sees_session || !request.history().has_media() {
            return next.run(request);
        }
        Box::pin(async move {
            loop {
                let error = match next.run(request.clone()).await {
                    Err(error) if may_be_due_to_attachments(&error) && !run.deltas.shown() => error,
                    result => return result,
                };
                let own = run.items.iter().chain([message]);
                let doomed = next_to_go(request.history(), own);
                if doomed.is_empty() {
                    return Err(error);
                }
                tracing::warn!(
                    "a request was refused, and is sent again without earlier turns' attachments"
                );
                run.meter.reserve(Usage::one_request())?;
                request.change_for_call(move |request| {
                    request.history.update(|item| without(item, &doomed));
                    Ok(())
                })?;
            }
        })
    }
}

fn may_be_due_to_attachments(error: &Error) -> bool {
    match error {
        Error::Provider(error) => {
            error.kind == ProviderErrorKind::Rejected
                && matches!(error.status, Some(400 | 413 | 415 | 422))
        }
        error => matches!(error, Error::Input(_)),
    }
}

/// The links in `history` that are not the turn's `own`. If there are none, the files.
fn next_to_go<'a>(history: &History, own: impl Iterator<Item = &'a Item>) -> Vec<Media> {
    let own: Vec<&Media> = own.flat_map(Item::all_media).collect();
    let all = history.iter().flat_map(Item::all_media);
    let earlier = all.filter(|media| !own.contains(media)).cloned();
    let (links, files): (Vec<_>, Vec<_>) =
        earlier.partition(|media| matches!(media.source, MediaSource::Url(_)));
    if links.is_empty() { files } else { links }
}

/// `item` with a note in place of each of `doomed`. `None` if it has none of them.
fn without(item: &Item, doomed: &[Media]) -> Option<Item> {
    if !item.all_media().any(|media| doomed.contains(media)) {
        return None;
    }
    let mut item = item.clone();
    for part in &mut item.parts {
        match part {
            Part::Media(media) if doomed.contains(media) => *part = Part::text(PLACEHOLDER),
            Part::ToolResult(result) => {
                for _ in result.media.extract_if(.., |media| doomed.contains(media)) {
                    result.text.push_str(PLACEHOLDER);
                }
            }
            _ => {}
        }
    }
    Some(item)
}
