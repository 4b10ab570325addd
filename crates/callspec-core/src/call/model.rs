//! The way of one request to the model: through the user's layers, and then through callspec's own.

use std::sync::Mutex;

use callspec_util::lock;
use futures_util::TryFutureExt;
use futures_util::future::Either;
use tracing::Instrument;

use super::attachments::SkipRefusedAttachments;
use super::compaction::Compacted;
use super::ending::until_turn_ends;
use super::hooks::RunHooks;
use super::layers::{Attempts, chain, innermost_chain};
use super::mend::mend;
use super::run::Run;
use super::wrap_up::SpendBudget;
use crate::engine::{
    Completion, Deltas, Engine, hosted_call_event, respond_with_cost, short_id, stable_hash,
};
use crate::error::id::ErrorId;
use crate::error::{ProviderError, ProviderErrorKind};
use crate::layer::{Layer, ModelRequest, ModelResponse, Next};
use crate::turn_context::{Ending, Operation, OperationKind, Output, Start};
use crate::{BoxFuture, Error, EventKind, Item, Part, Result, Usage, trace};

const MAX_CALLS_PER_REPLY: usize = 1024;

impl Run {
    pub(super) async fn send(&self, request: &mut ModelRequest) -> Result<ModelResponse> {
        let operation = self.begin_operation(OperationKind::Model, &self.agent.name);
        request.is_replayed = operation.as_deref().is_some_and(Operation::is_recorded);
        let sender = Sender {
            run: self,
            call_engine: request.engine().map(|engine| &**engine),
            attempts: Attempts::new(operation),
            is_aside: false,
            spent_aside: Mutex::default(),
        };
        match self.compaction() {
            Some(layer) => Compacted::new(&sender).send(&**layer, request).await,
            None => Box::pin(sender.through_layers(request.clone())).await,
        }
    }

    fn count_reply(&self, request: &ModelRequest, completion: &Completion) {
        let model = completion.model.as_deref().unwrap_or(request.model());
        let phase = self
            .frame()
            .phase
            .as_ref()
            .map(|phase| phase.label.as_str());
        let mut usage = completion.usage.tokens_only();
        usage.requests = 1;
        self.meter.record_reply(model, phase, usage);
        self.frame().report(|| EventKind::Usage {
            model: model.to_owned(),
            usage,
        });
    }

    fn show_hosted_calls(&self, reply: &Item, already_shown: usize) {
        for call in reply.hosted_calls().skip(already_shown) {
            self.frame().show(|| hosted_call_event(call));
        }
    }
}

/// Passes requests to the user's layers, and takes those that come out of them.
pub(super) struct Sender<'a> {
    run: &'a Run,
    /// For a request that has no engine of its own.
    call_engine: Option<&'a dyn Engine>,
    pub(super) attempts: Attempts,
    is_aside: bool,
    /// What summaries have used since the last reply, which a replay of the next one counts again.
    pub(super) spent_aside: Mutex<Usage>,
}

impl Sender<'_> {
    /// A sender for a request that is not journalled.
    pub(super) fn for_aside(&self) -> Self {
        Self {
            attempts: Attempts::new(None),
            is_aside: true,
            spent_aside: Mutex::default(),
            ..*self
        }
    }

    /// This is no `async fn`, which would keep a second copy of the request while the model replies.
    pub(super) fn through_layers(
        &self,
        request: ModelRequest,
    ) -> impl Future<Output = Result<ModelResponse>> {
        let estimate = request.estimate();
        let sending = if self.run.has_layers() {
            Either::Left(Box::pin(self.run_layers(request)))
        } else {
            Either::Right(self.send(request))
        };
        sending.map_ok(move |mut response| {
            response.measurement = response.completion.measure(estimate);
            response
        })
    }

    async fn run_layers(&self, request: ModelRequest) -> Result<ModelResponse> {
        let history = request.history().clone();
        let layers = self.run.scoped_layers(self.attempts.first(), self.is_aside);
        let chain = chain(&layers, self);
        let mut response = Next::<ModelRequest>::new(&chain).run(request).await?;
        if self.is_aside {
            return Ok(response);
        }
        // A layer may have written the reply, and does so again if the turn is resumed. Its calls
        // must then get the same ids.
        let reply = &mut response.completion.item;
        let seed = (history.len(), history.last().map(Item::text));
        complete_tool_calls(reply, |index| stable_hash((&seed, index)))?;
        self.run.deltas.correct_to(&reply.text());
        Ok(response)
    }

    async fn send(&self, mut request: ModelRequest) -> Result<ModelResponse> {
        let run = self.run;
        let retry = self.attempts.begin_retry();
        let operation = retry.as_deref().or(self.attempts.first());
        if self.is_aside {
            request.set_aside();
            request.drop_constraints();
        }
        let own_layers: [&dyn Layer; 6] = [
            &SpendBudget { run, operation },
            &RunHooks {
                run,
                operation,
                is_aside: self.is_aside,
            },
            &Journal {
                run,
                operation,
                spent_aside: &self.spent_aside,
            },
            &SkipRefusedAttachments { run },
            &Innermost { run },
            &AskEngine {
                run,
                call_engine: self.call_engine,
            },
        ];
        Next::<ModelRequest>::new(&own_layers).run(request).await
    }
}

impl Layer for Sender<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        _: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async move {
            // The layers may have taken a while.
            self.run.ready().await?;
            self.send(request).await
        })
    }
}

/// Answers from an earlier run of the turn, or else notes the reply for a later one.
struct Journal<'a> {
    run: &'a Run,
    operation: Option<&'a dyn Operation>,
    spent_aside: &'a Mutex<Usage>,
}

impl Layer for Journal<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let Some(operation) = self.operation else {
            return next.run(request);
        };
        Box::pin(async move {
            if let Start::Replay { result, usage } = operation.start().await {
                self.run.meter.record_replayed(usage);
                let Output::Model(completion) = (*result)? else {
                    match operation.diverge("was no model step before").await {}
                };
                return Ok(self.replay(request, *completion));
            }
            let result = next.run(request).await.map_err(ErrorId::attach);
            let ending = match &result {
                Ok(response) => Ending::Output(Output::Model(response.completion.clone())),
                Err(error) => Ending::Failed(error),
            };
            let spent_aside = std::mem::take(&mut *lock(self.spent_aside));
            operation.finish(ending, spent_aside).await;
            result
        })
    }
}

impl Journal<'_> {
    fn replay(&self, request: ModelRequest, completion: Completion) -> ModelResponse {
        self.run
            .meter
            .record_replayed(completion.usage.tokens_only());
        if !request.is_text_held_back
            && let Some(shown) = self.run.deltas.claim()
        {
            shown.0.reasoning(&completion.item.reasoning());
            shown.0.text(&completion.item.text());
        }
        if !request.is_text_held_back {
            self.run.show_hosted_calls(&completion.item, 0);
        }
        request.respond(completion)
    }
}

/// Runs the turn's innermost layers, if it has any.
struct Innermost<'a> {
    run: &'a Run,
}

/// Ends one chain with the rest of another.
struct Continue<'a>(Next<'a, ModelRequest>);

impl Layer for Innermost<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let layers = self.run.frame().innermost_layers();
        if layers.is_empty() {
            return next.run(request);
        }
        Box::pin(async move {
            let rest = Continue(next);
            Next::<ModelRequest>::new(&innermost_chain(layers, &rest))
                .run(request)
                .await
        })
    }
}

impl Layer for Continue<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        _: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        self.0.run(request)
    }
}

/// Ends the chain.
struct AskEngine<'a> {
    run: &'a Run,
    call_engine: Option<&'a dyn Engine>,
}

impl Layer for AskEngine<'_> {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        _: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let asking = Box::pin(async move {
            let completion = self.ask(&request).await?;
            Ok(request.respond(completion))
        });
        // Only a layer can run a step beside the request.
        if self.run.has_layers() {
            Box::pin(until_turn_ends(self.run.frame(), || false, asking))
        } else {
            asking
        }
    }
}

impl AskEngine<'_> {
    async fn ask(&self, request: &ModelRequest) -> Result<Completion> {
        let run = self.run;
        let Some(engine) = request
            .engine()
            .map(|engine| &**engine)
            .or(self.call_engine)
        else {
            return Err(Error::Config("the request has no engine".into()));
        };
        if run.meter.limits_cost() {
            require_prices(engine, request)?;
        }
        let shown = if request.is_text_held_back {
            None
        } else {
            run.deltas.claim()
        };
        let muted = Deltas::muted(run.deltas.is_streamed);
        let deltas = shown.as_ref().map_or(&muted, |shown| shown.0);

        let sent = request.for_engine(deltas);
        let span = trace::step(&run.scope, &run.agent.name, engine.provider(), &sent);
        let result = respond_with_cost(engine, sent)
            .instrument(span.clone())
            .await;
        trace::record_result(&span, &result);
        let mut completion = result?;
        trace::record_completion(&run.scope, &span, &completion);

        run.count_reply(request, &completion);
        if !request.is_text_held_back {
            run.show_hosted_calls(&completion.item, deltas.hosted_calls_shown());
        }
        complete_tool_calls(&mut completion.item, |_| fastrand::u64(..))?;
        mend(&mut completion, request);
        if run.answer_root.is_some() && deltas.has_shown_text() {
            // Words before a typed answer are not part of it.
            deltas.correct_to(&completion.item.text());
        }

        if deltas.is_streamed && !deltas.has_shown_text() {
            // The text did not arrive in pieces.
            deltas.text(&completion.item.text());
        }
        Ok(completion)
    }
}

/// A budget in dollars can be kept only if everything that a request may use has a price.
fn require_prices(engine: &dyn Engine, request: &ModelRequest) -> Result<()> {
    let model = request.model();
    let unpriced = match engine.prices(model) {
        None => format!("the model {model:?}, or one that it falls back on,"),
        Some(prices) => match prices.unpriced_tool(request.settings()) {
            Some(tool) => format!("the tool {tool} of {model:?}"),
            None => return Ok(()),
        },
    };
    Err(Error::Config(format!(
        "the budget is in dollars, but {unpriced} has no known price: give it one with \
         `models::register`"
    )))
}

/// Gives every tool call arguments, and an id of its own. `id_bits` is given the call's index.
fn complete_tool_calls(reply: &mut Item, id_bits: impl Fn(usize) -> u64) -> Result<()> {
    if reply.tool_calls().count() > MAX_CALLS_PER_REPLY {
        let message = format!("the reply has more than {MAX_CALLS_PER_REPLY} tool calls");
        return Err(ProviderError::new(ProviderErrorKind::Malformed, message).into());
    }
    for index in 0..reply.parts.len() {
        let (earlier, rest) = reply.parts.split_at_mut(index);
        let Some(Part::ToolCall(call)) = rest.first_mut() else {
            continue;
        };
        let has_same_id =
            |part: &Part| matches!(part, Part::ToolCall(other) if other.id == call.id);
        if call.id.is_empty() || earlier.iter().any(has_same_id) {
            call.id = short_id(id_bits(index));
        }
        if matches!(call.arguments.trim(), "" | "null") {
            call.arguments = "{}".into();
        }
    }
    Ok(())
}
