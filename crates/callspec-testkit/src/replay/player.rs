//! Standing in for the models and tools of a turn that is replayed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::engine::{Completion, Engine, Request};
use callspec_core::error::ProviderError;
use callspec_core::layer::{Layer, ModelRequest, ModelResponse, Next, ToolRequest, ToolResponse};
use callspec_core::turn::TurnSetup;
use callspec_core::{BoxFuture, Error, Id, Prices, Result, Scope};
use callspec_runner::{Observer, Runner, TurnStart};
use callspec_store_memory::MemoryStore;
use callspec_util::lock;

use super::render::{diff, render};
use super::{Difference, Replay};

/// A turn looks for steering messages several times within this.
const TIME_TO_NOTICE_STEERING: Duration = Duration::from_millis(200);
/// A request that the recorded flow gave up on fails this much later, if the flow still waits.
const TIME_TO_GIVE_UP: Duration = Duration::from_secs(10);

/// The innermost layer of the replayed turn.
pub(super) struct Player {
    replay: Replay,
    /// As another process that steers the turn.
    steerer: Runner,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// These two have places in the script.
    made: HashSet<usize>,
    stood_in_for: HashSet<usize>,
    /// What was given in a tool's place, by the ids of the agent's call and of the tool call.
    given: HashMap<(Option<Id>, String), ToolResponse>,
    steering_sent: usize,
    difference: Option<Difference>,
}

pub(super) struct Playing(pub(super) Arc<Player>);

/// The outermost layer. A recorded result has been through the other layers once already.
struct UndoLayers(Arc<Player>);

/// Gives one recorded reply, so that it is counted and shown as the provider's was.
struct RecordedEngine {
    reply: Result<Completion, Box<ProviderError>>,
    prices: Option<Prices>,
}

impl Player {
    pub(super) fn new(replay: Replay, store: MemoryStore) -> Self {
        let steerer = Runner::storeless_flow(async |message| Ok(message)).store(store);
        Self {
            replay,
            steerer,
            state: Mutex::default(),
        }
    }

    /// For a turn that has ended.
    pub(super) fn difference(&self) -> Option<Difference> {
        let state = lock(&self.state);
        let script = &self.replay.script;
        state.difference.clone().or_else(|| {
            let place = script.first_left_out(&state.made, &state.stood_in_for)?;
            Some(self.describe(
                "was not made",
                place,
                Some(&script.exchanges[place].request),
                None,
            ))
        })
    }

    fn describe(
        &self,
        what: &str,
        place: usize,
        recorded: Option<&ModelRequest>,
        made: Option<&ModelRequest>,
    ) -> Difference {
        let text = |request: Option<&ModelRequest>| {
            request
                .map(|it| render(it, &self.replay.redaction))
                .unwrap_or_default()
        };
        let agent = made.or(recorded).map_or("", ModelRequest::agent);
        let diff = diff(&text(recorded), &text(made));
        Difference(format!(
            "request {} of the turn, by {agent:?}, {what}:\n{diff}",
            place + 1
        ))
    }

    /// The place of the recorded exchange that has this request.
    fn find(&self, request: &ModelRequest) -> Result<usize> {
        let script = &self.replay.script;
        let wanted = render(request, &self.replay.redaction);
        let mut state = lock(&self.state);
        let mut open =
            Vec::from_iter((0..script.exchanges.len()).filter(|it| !state.made.contains(it)));
        open.retain(|place| {
            !script.exchanges[*place]
                .within
                .iter()
                .any(|tool| state.stood_in_for.contains(tool))
        });
        open.sort_by_key(|place| script.exchanges[*place].is_optional);
        let recorded = |place: &usize| &script.exchanges[*place].request;
        if let Some(place) = open
            .iter()
            .find(|place| render(recorded(place), &self.replay.redaction) == wanted)
        {
            state.made.insert(*place);
            return Ok(*place);
        }
        let nearest = open
            .iter()
            .find(|place| recorded(place).agent() == request.agent())
            .or(open.first());
        let difference = match nearest {
            Some(place) => self.describe(
                "differs from the recording",
                *place,
                Some(recorded(place)),
                Some(request),
            ),
            None => self.describe(
                "is not in the recording",
                state.made.len(),
                None,
                Some(request),
            ),
        };
        Err(Error::Config(
            state.difference.get_or_insert(difference).to_string(),
        ))
    }

    /// Sends the messages that the turn had taken once it had started this many exchanges.
    async fn steer(&self, exchanges: usize) -> Result<()> {
        let script = &self.replay.script;
        let due = script
            .steering
            .iter()
            .take_while(|it| it.after <= exchanges)
            .count();
        let sent = {
            let sent = &mut lock(&self.state).steering_sent;
            std::mem::replace(sent, due.max(*sent))
        };
        for steering in script.steering.get(sent..due).unwrap_or_default() {
            let mut message = self.steerer.steer(&script.session, steering.text.as_str());
            if let Some(owner) = &script.owner {
                message = message.owner(owner);
            }
            message.await?;
        }
        if sent < due {
            tokio::time::sleep(TIME_TO_NOTICE_STEERING).await;
        }
        Ok(())
    }

    /// `None` for a tool that is to run.
    fn stand_in_for(&self, request: &ToolRequest) -> Option<Result<ToolResponse>> {
        let call = request.call();
        let definition = request.definition();
        if (self.replay.is_live)(&call.name) || definition.transfers_to.is_some() {
            return None;
        }
        let mut state = lock(&self.state);
        let tools = self.replay.script.tools.iter().enumerate();
        let same =
            Vec::from_iter(tools.filter(|(_, it)| it.call_id == call.id && it.name == call.name));
        // Some providers use an id again, and a layer may run one call twice.
        let unused = same
            .iter()
            .find(|(place, _)| !state.stood_in_for.contains(place));
        let Some((place, tool)) = unused.or(same.last()) else {
            let why = format!(
                "the tool {:?} is run, which the recorded turn did not do",
                call.name
            );
            return Some(Err(Error::Config(
                state.difference.get_or_insert(Difference(why)).to_string(),
            )));
        };
        if tool.has_requests && !definition.is_effect() {
            return None;
        }
        state.stood_in_for.insert(*place);
        if let Ok(response) = &tool.response {
            let ids = (Scope::current().call_id(), call.id.clone());
            state.given.insert(ids, response.clone());
        }
        Some(tool.response.clone().map_err(Error::other))
    }
}

impl Observer for Playing {
    fn begin<'a>(&'a self, _: TurnStart, setup: &mut TurnSetup) -> BoxFuture<'a, ()> {
        setup.add_outermost_layer(Arc::new(UndoLayers(self.0.clone())));
        setup.add_innermost_layer(self.0.clone());
        // If that fails, the first request differs.
        Box::pin(async { drop(self.0.steer(0).await) })
    }
}

impl Layer for Player {
    fn model<'a>(
        &'a self,
        mut request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async move {
            let place = self.find(&request)?;
            self.steer(place + 1).await?;
            let exchange = &self.replay.script.exchanges[place];
            if let Some(waited) = exchange.dropped_after {
                tokio::time::sleep(waited.saturating_add(TIME_TO_GIVE_UP)).await;
            }
            request.set_engine(RecordedEngine {
                reply: exchange.reply.clone(),
                prices: request
                    .engine()
                    .and_then(|engine| engine.prices(request.model())),
            });
            next.run(request).await
        })
    }

    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        match self.stand_in_for(&request) {
            Some(response) => Box::pin(std::future::ready(response)),
            None => next.run(request),
        }
    }
}

impl Layer for UndoLayers {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            let ids = (Scope::current().call_id(), request.call().id.clone());
            let response = next.run(request).await;
            // Taken out, since some providers use an id again.
            let given = lock(&self.0.state).given.remove(&ids);
            response.map(|response| given.unwrap_or(response))
        })
    }
}

impl Engine for RecordedEngine {
    fn respond<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async { self.reply.clone().map_err(Error::Provider) })
    }

    fn provider(&self) -> &str {
        "replay"
    }

    fn prices(&self, _: &str) -> Option<Prices> {
        self.prices
    }
}
