//! The runner's side of core's [`Operation`].

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use callspec_core::engine::Completion;
use callspec_core::turn::{
    Clearance, Ending, FitCheck, Notice, Operation, Output, Start, TurnContext, Update, Work,
};
use callspec_core::{BoxFuture, Metadata, Need, Usage};

use super::{FlowContext, TurnState};
use crate::journal::{JournalOperation, Position};

pub(super) struct TurnOperation {
    pub(super) turn: Arc<TurnState>,
    /// Where the call or flow stood that began it.
    pub(super) outer_position: Option<Arc<Position>>,
    pub(super) logged: JournalOperation,
}

impl TurnOperation {
    /// The context for the work itself.
    fn inside(&self) -> FlowContext {
        FlowContext {
            turn: self.turn.clone(),
            position: Some(self.logged.position.clone()),
            around: None,
        }
    }

    /// Does to the turn again what the work did to it when it ran.
    fn restore(&self, metadata: &Metadata, seen_attachments: &BTreeSet<usize>) {
        let inside = self.inside();
        for (key, value) in metadata {
            // It fails only in a turn that has ended.
            let _ = inside.update(Update::SetMetadata(key.clone(), value.clone()));
        }
        for index in seen_attachments {
            inside.notify(Notice::AttachmentSeen(*index));
        }
    }

    /// The result of the same effect in the session's record, if that has one.
    async fn take_from_record(&self) -> Option<Start> {
        let (output, metadata) = self.logged.find_on_record().await?;
        // It may have ended in the grace period of an earlier run.
        let usage = self.logged.recorded_inner_usage();
        let start = output.to_start(usage);
        self.restore(&metadata, &BTreeSet::new());
        Box::pin(self.logged.succeed(output, usage)).await;
        start
    }
}

impl Operation for TurnOperation {
    fn is_recorded(&self) -> bool {
        self.logged.is_recorded()
    }

    fn recorded_reply(&self) -> Option<&Completion> {
        self.logged.recorded_reply()
    }

    fn was_started(&self) -> bool {
        self.logged.was_started()
    }

    fn discarded_usage(&self) -> Option<Usage> {
        self.logged.discarded_usage()
    }

    fn context(&self) -> Arc<dyn TurnContext> {
        Arc::new(FlowContext {
            turn: self.turn.clone(),
            position: self.outer_position.clone(),
            around: Some(self.logged.position.clone()),
        })
    }

    fn next_attempt(&self) -> Box<dyn Operation> {
        Box::new(Self {
            turn: self.turn.clone(),
            outer_position: self.outer_position.clone(),
            logged: self.logged.next_attempt(),
        })
    }

    fn clear<'a>(&'a self, work: Work<'a>) -> BoxFuture<'a, Clearance> {
        Box::pin(self.logged.clear(work))
    }

    fn ask(&self, question: Need, fits: FitCheck) -> BoxFuture<'_, Clearance> {
        Box::pin(self.logged.ask(question, fits))
    }

    fn start(&self) -> BoxFuture<'_, Start> {
        Box::pin(async move {
            if let Some(entry) = self.logged.recall().await {
                self.restore(&entry.metadata, &entry.seen_attachments);
                return self.logged.replay(entry).await;
            }
            if let Some(start) = self.take_from_record().await {
                return start;
            }
            let inside = self.inside();
            let has_waited_for_store = self.logged.start().await;
            if has_waited_for_store {
                // The effect counts as running by now, so it is for the place around it to say.
                let outside = FlowContext {
                    turn: self.turn.clone(),
                    position: self.outer_position.clone(),
                    around: None,
                };
                if outside.is_winding_down() {
                    self.logged.withdraw();
                }
                if let Err(lost) = outside.require_alive().await {
                    return self.logged.halt(lost).await;
                }
            }
            self.logged.confirm_start();
            Start::Run(Arc::new(inside))
        })
    }

    fn finish<'a>(&'a self, ending: Ending<'a>, usage: Usage) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            self.logged.finish(ending, usage).await;
            self.inside().wait_if_winding_down().await;
        })
    }

    fn finish_in_background(&self, rest: BoxFuture<'static, Option<Output>>) {
        self.logged.finish_in_background(rest);
    }

    fn note_shown_result(&self, text: &str) {
        self.logged.note_shown_result(text);
    }

    fn diverge(&self, how: &'static str) -> BoxFuture<'_, Infallible> {
        Box::pin(self.logged.diverge(how))
    }
}
