//! Going on without earlier attachments that a provider refuses.
//!
//! A link expires, or a file does not suit the next provider. Such a session would otherwise never
//! answer again. Only this call does without them, since another agent may take them.

use callspec_util::lock;

use super::run::Run;
use crate::error::ProviderErrorKind;
use crate::layer::{Layer, ModelRequest, ModelResponse, Next};
use crate::{
    BoxFuture, Error, EventKind, History, Item, Media, MediaSource, Omission, Result, Usage,
};

/// One of these is in a refusal that may be due to an attachment. The last is all that Gemini says.
const WORDS_OF_REFUSAL: [&str; 14] = [
    "attachment",
    "base64",
    "document",
    "download",
    "fetch",
    "file",
    "image",
    "media",
    "mime",
    "multimodal",
    "pdf",
    "url",
    "vision",
    "contains an invalid argument",
];

/// Sends such a request again without earlier turns' links, and then without their files.
pub(super) struct SkipRefusedAttachments<'a> {
    pub(super) run: &'a Run,
}

impl Layer for SkipRefusedAttachments<'_> {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let run = self.run;
        let Some(message) = run.scope.message() else {
            return next.run(request);
        };
        if !run.sees_session || request.history().attachment_bytes() == 0 {
            return next.run(request);
        }
        Box::pin(async move {
            loop {
                skip(&mut request.history, &lock(&run.refused_attachments));
                let error = match next.run(request.clone()).await {
                    Err(error) if is_about_attachments(&error) && !run.deltas.shown() => error,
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
                let what = Omission::Attachments;
                run.frame().report(|| EventKind::LeftOut { what });
                run.meter.reserve(Usage::one_request())?;
                lock(&run.refused_attachments).extend(doomed);
            }
        })
    }
}

fn skip(history: &mut History, refused: &[Media]) {
    if !refused.is_empty() {
        history.update(|item| item.without_attachments(|media| refused.contains(media)));
    }
}

fn is_about_attachments(error: &Error) -> bool {
    let Error::Provider(error) = error else {
        // The engine could not download or encode one.
        return matches!(error, Error::Input(_));
    };
    let text = error.message.to_lowercase() + error.code.as_deref().unwrap_or_default();
    let names_them = WORDS_OF_REFUSAL.iter().any(|word| text.contains(word));
    error.kind == ProviderErrorKind::Rejected
        && (error.status == Some(415) || names_them && matches!(error.status, Some(400 | 422)))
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
