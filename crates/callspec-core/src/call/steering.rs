//! Messages that the person sends while the call works.

use super::run::Run;
use crate::layer::ModelRequest;
use crate::scope::Conversation;
use crate::turn_context::{Steering, SteeringSource, Update};
use crate::{Error, EventKind, Item, Result};

impl Run {
    /// Adds the messages that have come and pass the guardrails, behind `answer` if the model has
    /// just given one. Returns whether there were any.
    pub(super) async fn take_steering(
        &mut self,
        request: &mut ModelRequest,
        answer: Option<&Item>,
    ) -> Result<bool> {
        let occasion = self.steering_checks;
        self.steering_checks += 1;
        let source = match answer {
            None => SteeringSource::Store,
            Some(_) if request.is_replayed => SteeringSource::Nowhere,
            Some(_) => SteeringSource::Arrived,
        };
        let turn = self
            .frame()
            .turn
            .as_ref()
            .filter(|_| self.continues_session);
        let Some(arrivals) = turn.and_then(|turn| turn.take_steering(occasion, source)) else {
            return Ok(false);
        };
        let arrivals = arrivals.await?;
        if arrivals.is_empty() {
            return Ok(false);
        }
        Box::pin(self.admit(arrivals, request, answer)).await
    }

    async fn admit(
        &mut self,
        arrivals: Vec<Steering>,
        request: &mut ModelRequest,
        mut answer: Option<&Item>,
    ) -> Result<bool> {
        let mut has_any = false;
        for steering in arrivals {
            if !steering.is_handed_on && !self.let_in(&steering).await? {
                continue;
            }
            if let Some(turn) = &self.frame().turn {
                turn.update(Update::AddSteering {
                    steering: &steering,
                    is_in_call: matches!(self.destination, Conversation::Session),
                })?;
            }
            if !steering.is_handed_on {
                self.frame().report(|| EventKind::Steered {
                    id: steering.id,
                    text: steering.message.text().into_owned(),
                });
            }
            if answer.is_some() {
                // Or a stop would keep its text a second time.
                self.mute_deltas();
            }
            for item in answer.take().cloned().into_iter().chain([steering.message]) {
                self.items.push(item.clone());
                request.history.push(item);
            }
            has_any = true;
        }
        Ok(has_any)
    }

    /// Whether the guardrails pass it. A rejection is reported, but is no reason to lose the work so
    /// far.
    async fn let_in(&mut self, steering: &Steering) -> Result<bool> {
        match self.check_steering(&steering.message).await {
            Err(Error::Guardrail(rejection)) => {
                self.frame()
                    .report(|| steering.missed(Some(rejection.reason)));
                Ok(false)
            }
            checked => checked.map(|()| true),
        }
    }
}
