//! The size of a [`ModelRequest`].

use super::ModelRequest;
use crate::engine::Completion;
use crate::size::{Measurement, tokens_in};

impl ModelRequest {
    /// About how many tokens it has: the provider's count for the conversation's last request, and
    /// an estimate for what is new.
    pub fn tokens(&self) -> u64 {
        self.tokens_with(self.history.estimated_tokens())
    }

    /// As [`tokens`](ModelRequest::tokens), if its history were one with this
    /// [estimate](crate::History::estimated_tokens).
    pub fn tokens_with(&self, history_tokens: u64) -> u64 {
        let estimate = self.head_tokens() + history_tokens;
        self.measurement
            .map_or(estimate, |measured| measured.correct(estimate))
    }

    /// Says how many tokens it really has. With `None`, only estimates count from here on.
    pub fn set_tokens(&mut self, tokens: Option<u64>) {
        self.measurement = tokens.and_then(|tokens| Measurement::new(self.estimate(), tokens));
    }

    pub(crate) fn estimate(&self) -> u64 {
        self.head_tokens() + self.history.estimated_tokens()
    }

    fn head_tokens(&self) -> u64 {
        tokens_in(self.instructions.text.len()) + self.binding.setup.estimated_tokens()
    }
}

impl Completion {
    /// What this reply says of a request that had this estimate.
    pub(crate) fn measure(&self, estimate: u64) -> Option<Measurement> {
        // A provider that runs tools counts the input once for each of its own rounds.
        if self.item.hosted_calls().next().is_some() {
            return None;
        }
        Measurement::new(estimate, self.usage.input_tokens)
    }
}
