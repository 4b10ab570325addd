//! Choosing what gives way in a request that is too large.
//!
//! From the least loss to the most: old attachments, a summary of the older items, part of the
//! newest results. Only a provider's refusal leads further: to the newest round, and then to the
//! summary itself.

use callspec_core::engine::Completion;
use callspec_core::error::ProviderError;
use callspec_core::layer::{ModelRequest, Next};
use callspec_core::{Error, History, Omission, Result, Summary};

use crate::lessons;
use crate::options::Options;
use crate::pieces::Pieces;
use crate::summarise::{Attempt, Summariser};
use crate::trim;
use crate::view::View;
use crate::window::Window;

/// Each refusal lowers the size by an eighth or more, so this is never reached by a server that
/// has a limit.
const MAX_REFUSALS: u32 = 32;
const PAYLOAD_TOO_LARGE: u16 = 413;
/// A note on effects can always shrink to this.
const MIN_NOTE_BYTES: usize = 512;
/// A backlog of more windows than this is read as one transcript.
const LONG_BACKLOG: u64 = 8;

pub(crate) struct Shortener<'a> {
    pub(crate) view: View,
    options: &'a Options,
    next: Next<'a, ModelRequest>,
    window: Window,
    /// The window that the user or the table gives, which is the same in every process.
    given_window: Option<u64>,
    prefers_forgetting: bool,

    refusals: u32,
}

impl<'a> Shortener<'a> {
    pub(crate) fn new(
        options: &'a Options,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> Self {
        let window = Window::of(&request, options.window, options);

        let view = View::new(request);
        if let Some(window) = window.tokens {
            view.abridger.note_window(window);
        }
        Self {
            prefers_forgetting: view.abridger.prefers_forgetting(),
            view,
            options,
            next,
            window,
            given_window: window.stated,
            refusals: 0,
        }
    }

    pub(crate) fn is_needed(&self) -> bool {
        let attached = self.view.items().attachment_bytes();
        self.size() > self.threshold() || attached > 0 && attached > self.max_attachment_bytes()
    }

    /// The most bytes of earlier attachments.
    fn max_attachment_bytes(&self) -> u64 {
        lessons::attachment_bytes(&self.view.request, self.options)
    }

    /// Whether a request and its reply with this many tokens may have filled the context.
    pub(crate) fn may_be_full(&self, tokens: u64) -> bool {
        self.view.items().len() > 1
            && self
                .given_window
                .is_none_or(|window| tokens >= window / 8 * 7)
    }

    pub(crate) fn confirm(&self, reply: &Completion) {
        // A provider that runs tools counts the input once for each of its own rounds.
        let is_plain = reply.item.hosted_calls().next().is_none();
        let counted = if is_plain {
            reply.usage.input_tokens
        } else {
            0
        };
        self.window
            .confirm(&self.view.request, counted, self.options);
    }

    /// Brings the request below the threshold, as far as that is worth it.
    pub(crate) async fn shorten(&mut self) -> Result<()> {
        let max_bytes = self.max_attachment_bytes();
        trim::old_attachments(&mut self.view, max_bytes).await?;
        let fixed = self.view.fixed_size();
        match self.window.stated {
            Some(window) if fixed / 2 > window => Err(self.too_large(None)),
            // An estimate can be this far out, and a refusal costs less than a summary.
            Some(window) if fixed > window => Ok(()),
            _ => self.fit().await,
        }
    }

    /// For a request whose reply was cut off when both together had this many tokens.
    pub(crate) async fn make_room_for_reply(&mut self, tokens: u64) -> Result<()> {
        self.window.lower_to(tokens / 4 * 3);
        self.fit().await
    }

    /// Makes a request that was refused smaller, or fails.
    pub(crate) async fn recover(&mut self, refusal: &ProviderError) -> Result<()> {
        self.count_refusal(refusal)?;
        let before = self.view.items().clone();
        // Its bytes are the trouble, and not its tokens.
        if is_about_bytes(refusal) && before.attachment_bytes() > self.size() * 4 {
            lessons::refused_bytes(&self.view.request, self.options);
            let has_less = trim::old_attachments(&mut self.view, 0).await?
                || trim::attachments_of_results(&mut self.view).await?;
            return has_less
                .then_some(())
                .ok_or_else(|| self.too_large(Some(refusal)));
        }
        let fixed = self.view.fixed_size();
        self.window
            .learn(refusal, &mut self.view.request, self.options);
        if self.window.stated.is_some_and(|window| fixed > window) {
            return Err(self.too_large(Some(refusal)));
        }
        self.fit().await?;
        if *self.view.items() != before || self.give_up_more().await? {
            return Ok(());
        }
        Err(self.too_large(Some(refusal)))
    }

    async fn fit(&mut self) -> Result<()> {
        while self.size() > self.threshold() {
            let cut = self.choose_cut();
            let foldable = self.foldable(cut);
            let excess = self.size().saturating_sub(self.window.limit());
            let is_worth_it = foldable >= self.threshold() / 4
                || excess > 0 && foldable >= excess.min(self.threshold() / 16);
            if foldable > 0 && is_worth_it {
                self.fold(cut).await?;
                continue;
            }
            if excess > 0 {
                trim::results(&mut self.view, self.window.comfortable()).await?;
            }
            break;
        }
        Ok(())
    }

    /// The last resorts. Returns whether one was left.
    async fn give_up_more(&mut self) -> Result<bool> {
        if trim::attachments_of_results(&mut self.view).await? {
            return Ok(true);
        }
        let end = self.view.items().len();
        if self.foldable(end) > 0 {
            self.fold(end).await?;
            return Ok(true);
        }
        if self
            .view
            .summary()
            .is_none_or(|summary| summary.text.is_empty())
        {
            return Ok(false);
        }
        // With no checkpoint, so that the summary is back once the message is old.
        let mut summary = Summary::default();
        summary.is_incomplete = true;
        let mut items = History::from([summary.into()]);
        items.append(&self.view.items().slice(1..end));
        self.view.request.set_paired_history(items);
        self.view.abridger.report_omission(Omission::OldestItems);
        Ok(true)
    }

    /// The session's own items are summarised by themselves if that makes enough room. The summary
    /// can then be committed, and other calls can share it.
    fn choose_cut(&self) -> usize {
        // The model is to read of earlier effects word for word.
        let newest = self.view.newest_start();
        let newest = self.view.unread_effects().unwrap_or(newest).min(newest);
        let session = self.view.session_items().min(newest);
        if self.foldable(session) >= self.threshold() / 2 {
            session
        } else {
            newest
        }
    }

    /// Replaces the items before `cut`, or as many of them as one summary can take in.
    async fn fold(&mut self, cut: usize) -> Result<()> {
        if self.prefers_forgetting {
            return self.leave_out(cut).await;
        }
        match self.summarise(cut).await {
            // The request itself fails likewise, unless it is the one that wraps up.
            Err(Error::Budget(_)) => {
                self.prefers_forgetting = true;
                self.view.stop_keeping();
                Ok(())
            }
            result => result,
        }
    }

    async fn summarise(&mut self, cut: usize) -> Result<()> {
        let Some(_reserved) = self.view.reserve(cut).await else {
            return Ok(());
        };
        let summariser = Summariser {
            options: self.options,
            next: self.next,
            window: self.window,
            target_tokens: self.threshold().min(self.size()) / 8,
        };
        let (end, fits) = self.first_piece(cut, &summariser);
        if end < cut {
            self.view.abridger.note_backlog();
        }
        // Each request on the cached prefix costs a walk over all that follows it.
        if self.foldable(cut) / LONG_BACKLOG > self.window.limit() {
            return self.summarise_transcript(cut, summariser).await;
        }
        if !fits || self.options.has_own_summariser() {
            return self.summarise_transcript(end, summariser).await;
        }
        let items = self.view.items().slice(0..end);
        let attempt = summariser.on_cached_prefix(&self.view.request, items);
        match attempt.await? {
            Attempt::Written(text) => self.keep_summary(end, text).await,
            Attempt::Unusable => self.summarise_transcript(end, summariser).await,
            Attempt::TooLarge(refusal, mut refused) => {
                self.count_refusal(&refusal)?;
                self.window.learn(&refusal, &mut refused, self.options);
                let tokens = refused.tokens_with(self.view.items().estimated_tokens());
                self.view.request.set_tokens(Some(tokens));
                Ok(())
            }
        }
    }

    /// Keeps a summary after each piece, so that none is paid for twice.
    async fn summarise_transcript(&mut self, cut: usize, summariser: Summariser<'a>) -> Result<()> {
        let items = self.view.items().slice(0..cut);
        let mut pieces = Pieces::new(summariser, &self.view.request, &items);
        let folding = self.view.folding(self.max_note_bytes());
        let mut summary = self.view.summary().cloned().unwrap_or_default();
        let following = self.view.items().len() - cut;
        let mut newest = None;
        let is_whole = loop {
            let progress = match pieces.summarise_next().await {
                Ok(Some(progress)) => progress,
                ending => break ending.map(|_| false),
            };
            self.rewrite(&mut summary, progress.summary);
            let checkpoint = self
                .view
                .fold(&folding, cut - progress.items_left, summary.clone());
            newest = Some(checkpoint.clone());
            self.view.keep(checkpoint).await?;
            if progress.items_left == 0 {
                break Ok(true);
            }
            self.view.abridger.note_backlog();
        };
        if let Some(checkpoint) = newest {
            self.view.adopt(checkpoint);
        }
        if is_whole? {
            return Ok(());
        }
        // A provider that refuses everything must not cost the session its past.
        self.view.hold_changes();
        // Only the piece that was refused goes. Those after it may be fine.
        let (refused, _) = self.first_piece(self.view.items().len() - following, &summariser);
        self.leave_out(refused).await
    }

    /// Where the first piece of the items before `cut` ends, and whether it fits in one request.
    fn first_piece(&self, cut: usize, summariser: &Summariser<'_>) -> (usize, bool) {
        let ask = summariser.ask().estimated_tokens();
        if self.view.request.tokens_with(ask) > self.window.limit() {
            return (cut, false);
        }
        let mut fitting = 0;
        for (end, tokens) in self.view.possible_cuts(cut) {
            if self.view.request.tokens_with(tokens + ask) <= self.window.limit() {
                fitting = end;
            } else if self.foldable(fitting) > self.threshold() / 8 {
                break;
            } else if self.foldable(end) > 0 {
                return (end, false);
            }
        }
        (fitting, true)
    }

    async fn keep_summary(&mut self, cut: usize, text: String) -> Result<()> {
        let mut summary = self.view.summary().cloned().unwrap_or_default();
        self.rewrite(&mut summary, text);
        self.replace(cut, summary).await
    }

    /// Gives `summary` the text that a model has written.
    fn rewrite(&self, summary: &mut Summary, text: String) {
        self.view.abridger.report_summary(&text);
        summary.text = text;
        self.cut_to_size(summary);
    }

    /// Drops items before `cut` until the request is at half the threshold. Any summary stays.
    async fn leave_out(&mut self, cut: usize) -> Result<()> {
        let total = self.view.items().estimated_tokens();
        let is_enough = |(end, tokens): &(usize, u64)| {
            self.view.request.tokens_with(total - tokens) <= self.threshold() / 2
                && self.foldable(*end) > 0
        };
        let cuts = self.view.possible_cuts(cut);
        let cut = cuts.into_iter().find(is_enough).map_or(cut, |(end, _)| end);
        let mut summary = self.view.summary().cloned().unwrap_or_default();
        summary.is_incomplete = true;
        self.view.abridger.report_omission(Omission::OldestItems);
        self.cut_to_size(&mut summary);
        self.replace(cut, summary).await
    }

    fn cut_to_size(&self, summary: &mut Summary) {
        let max_bytes = self.max_summary_bytes();
        if summary.text.len() > max_bytes {
            summary
                .text
                .truncate(summary.text.floor_char_boundary(max_bytes));
            summary.is_incomplete = true;
            self.view.abridger.report_omission(Omission::OldestItems);
        }
    }

    async fn replace(&mut self, cut: usize, summary: Summary) -> Result<()> {
        let folding = self.view.folding(self.max_note_bytes());
        let checkpoint = self.view.fold(&folding, cut, summary);
        self.view.adopt_and_keep(checkpoint).await
    }

    /// The tokens before `cut` that a new summary would remove.
    fn foldable(&self, cut: usize) -> u64 {
        let pinned = self.view.pinned();
        let summary = self.view.summary();
        let keeps_summary = summary.is_some_and(|it| it.text.len() <= self.max_summary_bytes())
            && self.view.carried_note_bytes() <= self.max_note_bytes();
        let items = self.view.items().iter().enumerate().take(cut);
        let items = items
            .skip(keeps_summary.into())
            .filter(|(index, _)| !pinned.contains(index));
        let estimate: u64 = items.map(|(_, item)| item.estimated_tokens()).sum();
        let total = self.view.items().estimated_tokens();
        match estimate {
            0 => 0,
            _ => (self.size() - self.view.request.tokens_with(total - estimate)).max(1),
        }
    }

    /// Half of what a request comfortably holds, at four bytes a token.
    fn max_summary_bytes(&self) -> usize {
        let bytes = self.window.comfortable().saturating_mul(2);
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }

    /// For the note on earlier effects beside a summary: a sixteenth of the threshold, in bytes.
    fn max_note_bytes(&self) -> usize {
        let threshold = self.options.threshold.min(self.window.comfortable());
        usize::try_from(threshold / 4).map_or(usize::MAX, |bytes| bytes.max(MIN_NOTE_BYTES))
    }

    fn size(&self) -> u64 {
        self.view.request.tokens()
    }

    fn threshold(&self) -> u64 {
        if self.prefers_forgetting {
            return self.window.limit();
        }
        self.options.threshold.min(self.window.comfortable())
    }

    fn count_refusal(&mut self, refusal: &ProviderError) -> Result<()> {
        self.refusals += 1;
        if self.refusals > MAX_REFUSALS {
            return Err(refusal.clone().into());
        }
        Ok(())
    }

    fn too_large(&self, refusal: Option<&ProviderError>) -> Error {
        let why = match refusal {
            Some(refusal) => refusal.to_string(),
            None => format!(
                "it has about {} tokens with the instructions and tools, and the model takes {}",
                self.view.fixed_size(),
                self.window.stated.unwrap_or_default()
            ),
        };
        Error::Input(format!("the message is too large for the model: {why}"))
    }
}

fn is_about_bytes(refusal: &ProviderError) -> bool {
    // Gemini says so with the status 400.
    let names_bytes =
        refusal.status == Some(PAYLOAD_TOO_LARGE) || refusal.message.contains(" bytes");
    names_bytes && !refusal.is_account_limit
}
