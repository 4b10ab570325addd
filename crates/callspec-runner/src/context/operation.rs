//! The runner's side of core's [`Operation`].

use std::convert::Infallible;
use std::sync::Arc;

use callspec_core::turn::{
    Clearance, Ending, FitCheck, Notice, Operation, Start, TurnContext, Update, Work,
};
use callspec_core::{BoxFuture, Need, Usage};

use super::{FlowContext, TurnState};
use crate::journal::{JournalEntry, JournalOperation, Position};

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

    async fn replay(&self, entry: &JournalEntry) -> Start {
        let inside = self.inside();
        for (key, value) in &entry.metadata {
            // It fails only in a turn that has ended.
            let _ = inside.update(Update::SetMetadata(key.clone(), value.clone()));
        }
        for index in &entry.seen_attachments {
            inside.notify(Notice::AttachmentSeen(*index));
        }
        match entry.output.to_result() {
            Some(result) => Start::Replay {
                result: Box::new(result),
                usage: entry.usage,
            },
            None => self.logged.diverge("was a question before").await,
        }
    }
}

impl Operation for TurnOperation {
    fn is_recorded(&self) -> bool {
        self.logged.is_recorded()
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
                return self.replay(entry).await;
            }
            let has_waited_for_store = self.logged.start().await;
            if has_waited_for_store && let Err(lost) = self.turn.check_alive().await {
                return self.logged.halt(lost).await;
            }
            Start::Run(Arc::new(self.inside()))
        })
    }

    fn finish<'a>(&'a self, ending: Ending<'a>, usage: Usage) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            match ending {
                Ending::Output(output) => self.logged.succeed(output.into(), usage).await,
                Ending::Failed(error) => self.logged.fail(error, true, usage).await,
                Ending::Interrupted(error) => self.logged.fail(error, false, usage).await,
            }
        })
    }

    fn diverge(&self, how: &'static str) -> BoxFuture<'_, Infallible> {
        Box::pin(self.logged.diverge(how))
    }
}
