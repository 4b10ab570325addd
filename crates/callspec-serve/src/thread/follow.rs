//! Sending an answer to a client, while its turn runs in this process or another.

use std::time::Duration;

use bytes::Bytes;
use callspec_core::{Event, EventKind, Result};
use callspec_http_server::{self as server, Reply};
use callspec_runner::Watched;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::Instrument;

use super::{AnswerMessage, Failure, Status, Thread, ThreadOptions};
use crate::Answer;
use crate::transcript::{Narrator, Transcript};

/// A client that takes nothing for this long is treated as gone.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const EVENTS_PER_PIECE: usize = 256;
/// A turn's answer is stored a moment before the turn can be watched.
const MAX_LOOKS: u32 = 10;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// Writes a transcript in one protocol's events.
pub trait Encoder: Send + 'static {
    /// Starts the stream. If the client has the parts that `transcript` starts with, this takes their
    /// changes.
    fn start(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript);

    /// Writes what has changed.
    fn update(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript);

    /// Writes one of the application's own events.
    fn custom(&mut self, out: &mut Vec<u8>, name: &str, data: &Value);

    /// Ends the stream. The answer is no longer running.
    fn finish(
        &mut self,
        out: &mut Vec<u8>,
        answer: &AnswerMessage,
    ) -> impl Future<Output = ()> + Send;
}

/// What a client means by hanging up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// It may come back, so the turn goes on.
    MayReturn,
    /// It is how the person stops the turn.
    StopsByLeaving,
}

impl<T: Answer, P: AsRef<ThreadOptions> + Send + Sync + 'static> Thread<T, P> {
    /// A reply that sends `answer`, and follows its turn if that is running.
    pub fn follow(self, answer: AnswerMessage, encoder: impl Encoder, reader: Reader) -> Reply {
        let (pieces, body) = mpsc::channel(1);
        let narrator = self.narrator(&answer);
        let mut follower = Follower {
            thread: self,
            answer,
            narrator,
            encoder,
            out: Vec::new(),
            pieces,
        };
        let follow = async move {
            if follower.run().await.is_err() && reader == Reader::StopsByLeaving {
                let _ = follower.stop_own_turn().await;
            }
        };
        tokio::spawn(follow.in_current_span());
        server::event_stream(body)
    }
}

struct Follower<T, P, E> {
    thread: Thread<T, P>,
    /// As it was stored when its run began, until that has ended.
    answer: AnswerMessage,
    narrator: Narrator,
    encoder: E,
    out: Vec<u8>,
    pieces: mpsc::Sender<Bytes>,
}

/// The client no longer reads.
struct Gone;

impl<T: Answer, P: AsRef<ThreadOptions>, E: Encoder> Follower<T, P, E> {
    async fn run(&mut self) -> Result<(), Gone> {
        self.encoder
            .start(&mut self.out, &self.answer, &mut self.narrator.transcript);
        let mut looks_left = MAX_LOOKS;
        let mut cursor = 0;
        while self.answer.status == Status::Running {
            let is_lost = self.watch(&mut cursor).await?;
            looks_left = if is_lost { 0 } else { looks_left - 1 };
            match self.read_end(looks_left == 0).await {
                Ok(Some(ended)) => self.answer = ended,
                _ if looks_left == 0 => {
                    self.answer = self.as_shown(Status::Failed(Failure::interrupted()))
                }
                _ => sleep(PAUSE_BETWEEN_LOOKS).await,
            }
        }
        self.narrator.transcript.adopt(&self.answer.parts);
        self.encoder
            .update(&mut self.out, &self.answer, &mut self.narrator.transcript);
        self.encoder.finish(&mut self.out, &self.answer).await;
        // The turn is over, so there is none to stop.
        let _ = self.flush().await;
        Ok(())
    }

    /// Sends the turn's events until they end. Returns whether its process is lost.
    async fn watch(&mut self, cursor: &mut u64) -> Result<bool, Gone> {
        let visit = &self.thread.visit;
        let mut watch = visit
            .config
            .runner
            .watch(&self.thread.session)
            .owner(&visit.user)
            .after(*cursor);
        let mut unsent = 0;
        let mut is_amid_deltas = false;
        loop {
            let ready = watch.next().now_or_never();
            let watched = match ready {
                Some(watched) => watched,
                None => {
                    self.flush().await?;
                    unsent = 0;
                    if is_amid_deltas {
                        server::gather_deltas().await;
                    }
                    tokio::select! {
                        biased;
                        () = self.pieces.closed() => return Err(Gone),
                        watched = watch.next() => watched,
                    }
                }
            };
            match watched {
                Some(Ok(Watched::Event {
                    cursor: newest,
                    event,
                    ..
                })) => {
                    *cursor = newest;
                    is_amid_deltas = event.is_delta();
                    self.apply(&event);
                }
                Some(Ok(Watched::Gap {
                    cursor: newest,
                    transcript,
                    ..
                })) => {
                    *cursor = newest;
                    self.start_over(&transcript);
                }
                Some(Ok(_)) => return Ok(true),
                Some(Err(_)) | None => return Ok(false),
            }
            unsent += 1;
            if unsent >= EVENTS_PER_PIECE {
                self.flush().await?;
                unsent = 0;
            }
        }
    }

    fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Custom { name, data, .. } if !event.replayed => {
                self.encoder
                    .update(&mut self.out, &self.answer, &mut self.narrator.transcript);
                self.encoder.custom(&mut self.out, name, data);
            }
            _ => self.narrator.apply(event),
        }
    }

    /// Takes back what this run has shown, and shows `events` in its place.
    fn start_over(&mut self, events: &[Event]) {
        let mut transcript = std::mem::take(&mut self.narrator.transcript);
        transcript.adopt(&self.answer.parts);
        self.narrator = self.thread.narrator(&self.answer);
        self.narrator.transcript = transcript;
        events.iter().for_each(|event| self.narrator.apply(event));
    }

    /// The stored answer, once this run has ended. If it `must_have`, one that still runs has died.
    async fn read_end(&mut self, must_have: bool) -> Result<Option<AnswerMessage>> {
        let stored = self.thread.answer_by_id(&self.answer.id).await?;
        let Some(mut stored) = stored else {
            // An edit has taken it away.
            return Ok(Some(self.as_shown(Status::Stopped)));
        };
        if stored.runs > self.answer.runs && stored.status == Status::Running {
            stored.status = Status::Paused;
        } else if must_have {
            self.thread.catch_up(&mut stored, true).await?;
        }
        Ok(Some(stored).filter(|it| it.status != Status::Running))
    }

    /// The answer with what the client has been sent, for a run whose end was not stored.
    fn as_shown(&mut self, status: Status) -> AnswerMessage {
        self.narrator.end_failed(true);
        AnswerMessage {
            parts: self.narrator.transcript.public_parts(),
            status,
            ..self.answer.clone()
        }
    }

    async fn flush(&mut self) -> Result<(), Gone> {
        self.encoder
            .update(&mut self.out, &self.answer, &mut self.narrator.transcript);
        if self.out.is_empty() {
            return Ok(());
        }
        let piece = std::mem::take(&mut self.out).into();
        self.pieces
            .send_timeout(piece, STALL_TIMEOUT)
            .await
            .map_err(|_| Gone)
    }

    async fn stop_own_turn(&mut self) -> Result<()> {
        if self.read_end(false).await?.is_none() {
            self.thread.stop().await?;
        }
        Ok(())
    }
}
