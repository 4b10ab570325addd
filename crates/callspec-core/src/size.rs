//! How many tokens a request has, without a tokenizer.
//!
//! An estimate goes by bytes. A provider's count for an earlier request then corrects it, so only
//! what is new since that request can be wrong.

use serde::{Deserialize, Serialize};

use crate::{Item, Opaque, Part};

const BYTES_PER_TOKEN: usize = 4;
/// For its role and the marks around it.
const TOKENS_PER_PART: usize = 6;
/// About what a photo or a page costs, whatever its bytes.
const TOKENS_PER_ATTACHMENT: usize = 1500;
/// A count below this fraction of the estimate is taken for a server that does not really count.
const LEAST_PLAUSIBLE_FRACTION: u64 = 4;

/// The estimate for a text of this many bytes.
pub(crate) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

impl Item {
    /// Roughly how many tokens it is: one for four bytes of text, and 1,500 for an attachment.
    pub fn estimated_tokens(&self) -> u64 {
        // Encrypted data is longer than the text that it stands for.
        let opaque = |data: &Option<Opaque>| data.as_ref().map_or(0, |data| data.json().len() / 2);
        let bytes = self.parts.iter().map(|part| match part {
            Part::Text { text, .. } => text.len(),
            Part::Reasoning { text, opaque: data } => text.len().max(opaque(data)),
            Part::HostedCall { opaque: data, .. } => opaque(data),
            Part::ToolCall(call) => call.id.len() + call.name.len() + call.arguments.len(),
            Part::ToolResult(result) => result.call_id.len() + result.text.len(),
            Part::Effects(note) => note.size(),
            Part::Summary(summary) => summary.rendered_size(),
            Part::Media(_) | Part::Citation(_) => 0,
        });
        let attachments = self.all_media().count() * TOKENS_PER_ATTACHMENT;
        tokens_in(bytes.sum()) + (attachments + self.parts.len() * TOKENS_PER_PART) as u64
    }
}

/// The estimate for one request, beside its provider's count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    estimated: u64,
    counted: u64,
}

impl Measurement {
    /// `None` if the count cannot be right.
    pub(crate) fn new(estimated: u64, counted: u64) -> Option<Self> {
        let is_plausible = counted > estimated / LEAST_PLAUSIBLE_FRACTION;
        is_plausible.then_some(Self { estimated, counted })
    }

    /// The tokens of a request that is a later or a shortened form of the measured one.
    pub(crate) fn correct(self, estimate: u64) -> u64 {
        match estimate.checked_sub(self.estimated) {
            Some(new) => self.counted.saturating_add(new),
            None => self.counted.saturating_mul(estimate) / self.estimated,
        }
    }
}
