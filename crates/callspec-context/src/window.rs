//! How many tokens a model takes: as the user or the table says, and as refusals have shown.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use callspec_core::error::ProviderError;
use callspec_core::layer::ModelRequest;

use crate::options::Options;

/// No model has a smaller window, so a smaller number is about something else.
const SMALLEST: u64 = 256;
/// Bounds the memory for lessons, since hosts and models may come from outside.
const MAX_LESSONS: usize = 1024;

/// What this process has learned of the engines that name their host.
static LESSONS: Lessons = Lessons(RwLock::new(BTreeMap::new()));

/// Windows by host and model.
#[derive(Default)]
pub(crate) struct Lessons(RwLock<BTreeMap<(String, String), u64>>);

/// The window of one request's model.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// `None` until anything is known.
    tokens: Option<u64>,
    /// The part of that which is no guess: from the user, the table or a refusal of this request.
    pub(crate) stated: Option<u64>,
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
        let learned = lessons_for(request, options).get(request);
        Self {
            tokens: stated.into_iter().chain(learned).min(),
            stated,
            has_new_guess: false,
        }
    }

    /// The size that leaves ample room for the reply.
    pub(crate) fn comfortable(&self) -> u64 {
        self.tokens.map_or(u64::MAX, |tokens| tokens / 4 * 3)
    }

    /// The most that is sent while anything can still be shortened.
    pub(crate) fn limit(&self) -> u64 {
        self.tokens.map_or(u64::MAX, |tokens| tokens / 8 * 7)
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
            self.has_new_guess = request.history().attachment_bytes() == 0;
            return;
        };
        self.lower_to(stated);
        self.stated = Some(stated);
        lessons_for(request, options).set(request, stated);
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
        let was_too_low = counted > tokens && self.stated != Some(tokens);
        if self.has_new_guess || was_too_low {
            lessons_for(request, options).set(request, tokens.max(counted));
        }
    }
}

fn lessons_for<'a>(request: &ModelRequest, options: &'a Options) -> &'a Lessons {
    match request.engine().and_then(|engine| engine.host()) {
        Some(_) => &LESSONS,
        None => &options.lessons,
    }
}

impl Lessons {
    fn key(request: &ModelRequest) -> (String, String) {
        let host = request.engine().and_then(|engine| engine.host());
        (
            host.unwrap_or_default().to_owned(),
            request.model().to_owned(),
        )
    }

    fn get(&self, request: &ModelRequest) -> Option<u64> {
        let windows = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if windows.is_empty() {
            return None;
        }
        windows.get(&Self::key(request)).copied()
    }

    fn set(&self, request: &ModelRequest, tokens: u64) {
        let mut windows = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if windows.len() >= MAX_LESSONS {
            windows.pop_first();
        }
        windows.insert(Self::key(request), tokens);
    }
}
