//! Going on without the attachments of earlier turns.
//!
//! A link expires, a file does not suit the next provider, or they add up to more than a request may hold. A failed turn
//! does not move the window, so such a session would otherwise never answer again.

use super::run::Run;
use crate::error::ProviderErrorKind;
use crate::{Error, Item, Media, MediaSource, Part};

const PLACEHOLDER: &str = "[An attachment was here, which can no longer be shown.]";

impl Run {
    /// If `error` may be due to the session's earlier attachments, takes some out of the view, links before files, and
    /// says whether there were any.
    pub(super) fn shed_attachments(&mut self, error: &Error) -> bool {
        let may_be_cause = match error {
            Error::Provider(error) => {
                error.kind == ProviderErrorKind::Rejected
                    && matches!(error.status, Some(400 | 413 | 415 | 422))
            }
            error => matches!(error, Error::Input(_)),
        };
        let Some(turn) = self
            .scope
            .0
            .turn
            .as_ref()
            .filter(|_| may_be_cause && self.sees_session)
        else {
            return false;
        };
        let own = Vec::from_iter(self.items.iter().chain([&turn.message]).flat_map(all_media));
        let is_link = |media: &Media| matches!(media.source, MediaSource::Url(_));
        let earlier = Vec::from_iter(
            self.view
                .iter()
                .flat_map(all_media)
                .filter(|media| !own.contains(media)),
        );
        if earlier.is_empty() {
            return false;
        }
        let only_links = earlier.into_iter().any(is_link);
        let goes = |media: &Media| !own.contains(&media) && (is_link(media) || !only_links);
        tracing::warn!(
            only_links,
            "a request was refused, and is sent again without earlier turns' attachments"
        );
        self.view = self
            .view
            .iter()
            .map(|item| without(item.clone(), goes))
            .collect();
        true
    }
}

fn all_media(item: &Item) -> impl Iterator<Item = &Media> {
    item.media()
        .chain(item.tool_results().flat_map(|result| &result.media))
}

fn without(mut item: Item, goes: impl Fn(&Media) -> bool) -> Item {
    for part in &mut item.parts {
        match part {
            Part::Media(media) if goes(media) => *part = Part::text(format!("\n{PLACEHOLDER}")),
            Part::ToolResult(result) => {
                result
                    .media
                    .extract_if(.., |media| goes(media))
                    .for_each(|_| result.text += &format!("\n{PLACEHOLDER}"));
            }
            _ => {}
        }
    }
    item
}
