//! The requests that run a turn, and carrying its events to the client.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use callspec_core::store::{Session, Write};
use callspec_core::{Error, EventKind, Events, Item, Result};
use callspec_http_server::{self as server, Refusal, Reply};
use callspec_runner::Decision;
use callspec_runner::Turn;
use callspec_runner::TurnHandle;
use callspec_serve::stored::first_title;
use callspec_util::lock;
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use crate::attachments::File;
use crate::pending_input::{PendingInput, SentAnswer, not_waiting};
use crate::request::Input;
use crate::service::Visit;
use crate::threads::{check_depth, put_item, session_id};
use crate::view::{View, stream_options};
use crate::writer::{Answered, NewMessage, Opening, ThreadWriter};
use crate::{Answer, new_id, now, refuse};

/// A client that takes nothing for this long is treated as gone.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_BYTES: usize = 16 << 10;

impl<T: Answer> Visit<T> {
    /// Adds a message to a thread, or starts one with it. `lead` is sent first.
    pub(crate) async fn say(
        self,
        thread: Option<String>,
        input: Input,
        mut lead: Vec<Value>,
    ) -> Result<Reply> {
        if let Some(thread) = &thread {
            let (_, news) = self.open_thread_with_news(thread).await?;
            lead.splice(..0, news);
        }
        check_depth(&input)?;
        let files = self.uploads(&input.attachments).await?;
        let title = thread.is_none().then(|| title(&input, &files));
        let thread = thread.unwrap_or_else(|| new_id("thr"));
        self.check_room(&session_id(&thread), &files).await?;
        let mut item = json!(input);
        item["type"] = "user_message".into();
        item["id"] = new_id("msg").into();
        item["created_at"] = now().into();
        item["thread_id"] = thread.as_str().into();
        item["attachments"] = files
            .iter()
            .map(|file| self.describe(file, Some(&thread)))
            .collect();
        let turn = self
            .config
            .runner
            .run(session_id(&thread), prompt(&input, &files));
        let message = NewMessage {
            item,
            files,
            title,
            lead,
        };
        self.stream(turn, thread, Opening::Message(message)).await
    }

    pub(crate) async fn retry(self, thread: String, item_id: String) -> Result<Reply> {
        let session = self.open_thread(&thread).await?.id;
        let mut item = self.threads.item(&session, &item_id).await?.1.item;
        if item["type"] != "user_message" {
            return refuse(Refusal::bad_request(
                "`item_id` is not that of a user's message",
            ));
        }
        let mut files = Vec::new();
        for attachment in item["attachments"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default()
        {
            files.push(
                self.file(&session, attachment["id"].as_str().unwrap_or_default())
                    .await?,
            );
        }
        let input = Input::deserialize(item).map_err(Error::other)?;
        let turn = self
            .config
            .runner
            .run(session, prompt(&input, &files))
            .retry();
        self.stream(turn, thread, Opening::Retry { item_id }).await
    }

    pub(crate) async fn resume(
        self,
        thread: String,
        decide: impl FnOnce(&mut PendingInput) -> Result<Decision>,
    ) -> Result<Reply> {
        let session = self.open_thread(&thread).await?.id;
        let Some(input) = PendingInput::load(&self.threads, &session).await? else {
            return not_waiting();
        };
        let mut filled_in = input.clone();
        let decision = decide(&mut filled_in)?;
        let mut sent = SentAnswer {
            item: filled_in.item,
            decision,
        };
        let pause = self
            .config
            .runner
            .paused(&session)
            .owner(&self.threads.user)
            .await?;
        let is_new =
            pause.is_some_and(|pause| pause.waiting.iter().any(|it| it.id == input.pending.id));
        match input.sent.clone() {
            Some(earlier) if sent.is_skipped() && !is_new => {
                return self.give_up(&thread, earlier).await;
            }
            // An answer stands once the turn has acted on it.
            Some(earlier) if sent.carries_on() || !is_new => sent = earlier,
            _ => {}
        }
        let decision = is_new.then(|| sent.decision.clone());
        let turn = self.config.runner.resume(session, decision);
        self.stream(
            turn,
            thread,
            Opening::Resume(Box::new(Answered {
                input,
                sent,
                is_new,
            })),
        )
        .await
    }

    /// For a person who does not want a turn carried on that has died: shows the form as they had
    /// filled it in.
    async fn give_up(&self, thread: &str, sent: SentAnswer) -> Result<Reply> {
        let close =
            async |session: Session| match PendingInput::load(&self.threads, &session.id).await? {
                Some(input) if input.item["id"] == sent.item["id"] => Ok(Write::new(
                    "",
                    vec![PendingInput::remove(), put_item(sent.item.clone())],
                )),
                _ => not_waiting(),
            };
        self.threads.amend(thread, close).await?;
        let mut events = Vec::new();
        server::write_event(&mut events, &stream_options());
        server::write_event(
            &mut events,
            &json!({ "type": "thread.item.replaced", "item": sent.item }),
        );
        Ok(server::bytes("text/event-stream", events))
    }

    /// Replies once the turn holds its thread, so that every refusal has a status of its own.
    async fn stream(self, turn: Turn<T>, thread: String, opening: Opening) -> Result<Reply> {
        let paused = self
            .config
            .runner
            .paused(session_id(&thread))
            .owner(&self.threads.user);
        let read_pause = Box::pin(async { paused.await });
        let view = Arc::new(Mutex::new(View::new(
            thread,
            matches!(opening, Opening::Resume(_)),
        )));
        let turn = self.prepare(turn);
        let writer = Arc::new(ThreadWriter::new(
            self.threads,
            view.clone(),
            opening,
            read_pause,
        ));
        let shown = view.clone();
        let turn = turn
            .companion(writer.clone())
            .on_event(move |event| lock(&shown).apply(event));
        let handle = turn.handle();
        let mut events = turn.events();
        let (report, started) = oneshot::channel();
        // A task, since what a disconnect leaves has to be saved after the response is gone.
        let carry = async move {
            let first = events.next().await.map(|event| event.kind);
            if !matches!(first, Some(EventKind::TurnStarted { .. })) {
                let _ = report.send(events.finish().await.and(Err(Error::Conflict)));
                return;
            }
            let (pieces, body) = mpsc::channel(1);
            let _ = report.send(Ok(server::event_stream(body)));
            carry(events, handle, &view, &pieces).await;
            writer.drop_uploads().await;
        };
        tokio::spawn(carry.in_current_span());
        started.await.map_err(Error::other)?
    }
}

async fn carry<T>(
    mut events: Events<T>,
    handle: TurnHandle,
    view: &Mutex<View>,
    pieces: &mpsc::Sender<Bytes>,
) {
    let flush = async || {
        let piece = lock(view).take_output();
        piece.is_empty()
            || pieces
                .send_timeout(piece.into(), STALL_TIMEOUT)
                .await
                .is_ok()
    };
    let mut is_amid_deltas = false;
    let is_read = loop {
        if !flush().await {
            break false;
        }
        if is_amid_deltas {
            server::gather_deltas().await;
        }
        let mut newest = tokio::select! {
            biased;
            event = events.next() => event,
            () = pieces.closed() => break false,
        };
        if newest.is_none() {
            break true;
        }
        let is_full = || lock(view).output_len() >= BATCH_BYTES;
        while !is_full()
            && let Some(Some(event)) = events.next().now_or_never()
        {
            newest = Some(event);
        }
        is_amid_deltas = !is_full() && newest.is_some_and(|event| event.is_delta());
    };
    handle.stop();
    let error = events.finish().await.err();
    lock(view).conclude(error.as_ref());
    if is_read {
        flush().await;
    }
}

fn prompt(input: &Input, files: &[File]) -> Item {
    files
        .iter()
        .map(File::media)
        .fold(Item::user(input.prompt()), Item::with)
}

/// The start of the first message.
fn title(input: &Input, files: &[File]) -> String {
    let text = Some(input.text()).filter(|text| !text.trim().is_empty());
    let text = text
        .or(files.first().map(|file| file.name.clone()))
        .unwrap_or_else(|| input.prompt());
    first_title(&text)
}
