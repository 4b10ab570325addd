//! Getting the attachments of a turn's message to the calls of its flow.

use crate::turn_context::{Notice, TurnContext};
use crate::{Error, History, Item, Result};

/// `prompt`, with the attachments of the turn's message where they are due.
///
/// They are due if the call `wants_attachments`, or passes the message's text on from a place that
/// `sees_message`. A message that has no text can only be meant for its attachments, anywhere.
pub(super) fn complete(
    mut prompt: Item,
    turn: Option<&dyn TurnContext>,
    sees_message: bool,
    wants_attachments: bool,
) -> Result<Item> {
    if let Some(turn) = turn {
        let message = &turn.info().message;
        let passes_message_on =
            sees_message && turn.info().is_message(&prompt) && prompt.media().next().is_none();
        if passes_message_on || prompt.is_blank() && message.text().trim().is_empty() {
            prompt = message.clone();
        } else if wants_attachments {
            for attachment in message.media() {
                if !prompt.media().any(|known| known == attachment) {
                    prompt = prompt.with(attachment.clone());
                }
            }
        }
    }
    if prompt.is_blank() {
        return Err(Error::Input("the prompt is empty".into()));
    }
    Ok(prompt)
}

/// Tells the turn which attachments of its message are in what a call sees.
pub(super) fn note_attachments(turn: &dyn TurnContext, history: &History) {
    for (index, attachment) in turn.info().message.media().enumerate() {
        let mut newest_first = history.iter().rev().flat_map(Item::all_media);
        if newest_first.any(|seen| seen.source == attachment.source) {
            turn.notify(Notice::AttachmentSeen(index));
        }
    }
}
