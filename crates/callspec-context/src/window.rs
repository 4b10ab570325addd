//! How many tokens a model takes: as the user or the table says, and as refusals have shown.

use callspec_core::error::ProviderError;
use callspec_core::layer::ModelRequest;

use crate::lessons::{self, Limit};
use crate::options::Options;

/// No model has a smaller window, so a smaller number is about something else.
const SMALLEST: u64 = 256;
/// Ollama drops the start of a long request and never refuses it, so its smallest default is assumed.
const OF_OLLAMA: u64 = 4096;

/// The window of one request's model.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// `None` until anything is known.
    pub(crate) tokens: Option<u64>,
    /// The part of that which is no guess: from the user, the table or a refusal of this request.
    pub(crate) stated: Option<u64>,
    /// What the process had learned, or assumes, before this request.
    learned: Option<u64>,
    /// The request's `max_output_tokens`, which many providers take from the window.
    reserved: u64,
    /// Whether `tokens` is a guess that is worth keeping once a request has fitted in it.
    has_new_guess: bool,
}

impl Window {
    /// `given` replaces what the request's engine knows.
    pub(crate) fn of(request: &ModelRequest, given: Option<u32>, options: &Options) -> Self {
        let of_engine = || request.engine()?.context_window(request.model());
        let stated = given
            .or_else(of_engine)
            .map(|it| u64::from(it).max(SMALLEST));
        let is_ollama = || {
            request.engine().is_some_and(|engine| {
                let has_its_port = engine.host().is_some_and(|host| host.ends_with(":11434"));
                has_its_port || engine.provider() == "ollama"
            })
        };
        let assumed = (stated.is_none() && is_ollama()).then_some(OF_OLLAMA);
        let learned = lessons::get(Limit::Tokens, request, options).or(assumed);
        Self {
            tokens: stated.into_iter().chain(learned).min(),
            stated,
            learned,
            reserved: request.settings().max_output_tokens.map_or(0, u64::from),
            has_new_guess: false,
        }
    }

    /// The size that leaves ample room for the reply.
    pub(crate) fn comfortable(&self) -> u64 {
        self.tokens.map_or(u64::MAX, |tokens| {
            (tokens / 4 * 3).min(self.for_input(tokens) / 8 * 7)
        })
    }

    /// The most that is sent while anything can still be shortened.
    pub(crate) fn limit(&self) -> u64 {
        self.tokens.map_or(u64::MAX, |tokens| {
            (tokens / 8 * 7).min(self.for_input(tokens))
        })
    }

    fn for_input(&self, tokens: u64) -> u64 {
        tokens - self.reserved.min(tokens / 2)
    }

    /// Learns from the refusal of `request`, and corrects its size.
    pub(crate) fn learn(
        &mut self,
        refusal: &ProviderError,
        request: &mut ModelRequest,
        options: &Options,
    ) {
        let stated = refusal.context_window.map(u64::from);
        let Some(stated) = stated.filter(|tokens| *tokens >= SMALLEST) else {
            self.lower_to(request.tokens() / 4 * 3);
            // A document may have any number of tokens, and that says nothing of other requests.
            self.has_new_guess =
                request.history().attachment_bytes() == 0 && !refusal.is_account_limit;
            return;
        };
        self.lower_to(stated);
        self.stated = Some(stated);
        if !refusal.is_account_limit {
            lessons::set(Limit::Tokens, request, options, stated);
        }
        // It was too large, whatever the estimate says.
        request.set_tokens(Some(request.tokens().max(stated / 8 * 9)));
    }

    /// For this request only.
    pub(crate) fn lower_to(&mut self, tokens: u64) {
        let lowest = self.tokens.unwrap_or(u64::MAX).min(tokens);
        self.tokens = Some(lowest.max(SMALLEST));
    }

    /// Notes that the model has taken `request`, and counted this many tokens in it.
    pub(crate) fn confirm(&self, request: &ModelRequest, counted: u64, options: &Options) {
        let Some(tokens) = self.tokens else {
            return;
        };
        let is_too_low = |learned| counted > learned && self.stated != Some(learned);
        let was_too_low = self.learned.is_some_and(is_too_low);
        if self.has_new_guess || was_too_low {
            lessons::set(Limit::Tokens, request, options, tokens.max(counted));
        }
    }
}
