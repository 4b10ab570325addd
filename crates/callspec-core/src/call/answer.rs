//! Judging an answer, and showing the model its mistakes.

use std::pin::pin;

use super::converse::NextStep;
use super::run::Run;
use crate::agent::Typed;
use crate::error::ProviderErrorKind;
use crate::layer::ModelRequest;
use crate::{Error, EventKind, Item, Part, Result, Role, Verdict, step};

/// What the model is told before it is asked again.
pub(super) struct Correction {
    /// The reply that was wrong, if the provider passed it on.
    reply: Option<Item>,
    complaint: String,
}

/// Why an answer will not do.
enum Flaw {
    WrongType(serde_json::Error),
    Rejected(String),
}

impl Run {
    /// Takes a reply that calls no tool as the answer, if it passes.
    pub(super) async fn read_answer(&self, reply: Item, flaw: Option<String>) -> Result<NextStep> {
        let judged = match flaw {
            Some(reason) => Err(Flaw::Rejected(reason)),
            None => self.judge(&reply).await?,
        };
        let flaw = match judged {
            Ok(output) => return Ok(NextStep::Finish(reply, output)),
            Err(flaw) if !self.may_correct() => return Err(self.invalid_output(flaw, reply)),
            Err(flaw) => flaw,
        };
        let complaint = match flaw {
            Flaw::WrongType(mistake) => format!(
                "That answer does not fit the required JSON schema: {mistake}\n\
                 Answer again, with the JSON alone."
            ),
            Flaw::Rejected(reason) => {
                format!("That answer was not accepted: {reason}\nAnswer again.")
            }
        };
        Ok(NextStep::Correct(Correction {
            reply: Some(reply),
            complaint,
        }))
    }

    /// Takes what a tool returned as the answer. The model did not write it, so it cannot mend it.
    pub(super) async fn read_tool_answer(&self, text: String) -> Result<NextStep> {
        let answer = Item::assistant(text);
        match self.judge(&answer).await? {
            Ok(output) => Ok(NextStep::Finish(answer, output)),
            Err(flaw) => Err(self.invalid_output(flaw, answer)),
        }
    }

    /// Some providers refuse their own model's tool call, which the model can mend.
    pub(super) fn correct_or_fail(&self, error: Error) -> Result<NextStep> {
        match error {
            Error::Provider(error)
                if error.kind == ProviderErrorKind::ModelMistake && self.may_correct() =>
            {
                let mistake = error.message;
                let complaint = format!("Your last tool call was invalid: {mistake}\nTry again.");
                Ok(NextStep::Correct(Correction {
                    reply: None,
                    complaint,
                }))
            }
            error => Err(error),
        }
    }

    /// Only the model's copy of the history gets a correction: the person never said it.
    pub(super) fn correct(&mut self, correction: Correction, request: &mut ModelRequest) {
        self.corrections += 1;
        self.mute_deltas();
        self.frame().show(|| EventKind::Retrying);
        if let Some(reply) = correction.reply {
            request.history.push(reply);
        }
        let complaint = vec![Part::text(correction.complaint)];
        request.history.push(Item::new(Role::Note, complaint));
    }

    fn may_correct(&self) -> bool {
        self.corrections + 1 < self.agent.max_attempts()
    }

    /// The outer error is a validator's own.
    async fn judge(&self, answer: &Item) -> Result<Result<Option<Typed>, Flaw>> {
        let text = answer.text();
        let output = match self.agent.parse(&text) {
            Ok(output) => output,
            Err(mistake) => return Ok(Err(Flaw::WrongType(mistake))),
        };
        if !self.agent.validators().is_empty()
            && let Some(reason) = Box::pin(self.validate(&text)).await?
        {
            return Ok(Err(Flaw::Rejected(reason)));
        }
        Ok(Ok(output))
    }

    /// The first complaint of the agent's validators.
    async fn validate(&self, text: &str) -> Result<Option<String>> {
        let validate = async {
            for validator in self.agent.validators() {
                if let Verdict::Reject(reason) = validator(text).await? {
                    return Ok(Some(reason));
                }
            }
            Ok(None)
        };
        // What a validator looks at may have changed by the time that a turn is resumed, perhaps
        // through that very turn. As a step, its verdict stands.
        let journalled = step("validate the answer", validate)
            .input(&text)
            .read_only();
        let scope = self.checking_scope(None, true);
        self.host(pin!(scope.enter(journalled.into_future()))).await
    }

    fn invalid_output(&self, flaw: Flaw, answer: Item) -> Error {
        let reason = match flaw {
            Flaw::WrongType(mistake) => mistake.to_string(),
            Flaw::Rejected(reason) => reason,
        };
        Error::InvalidOutput(self.partial(reason, Some(answer)))
    }
}
