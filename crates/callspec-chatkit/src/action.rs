//! Clicks: the actions of widgets, and feedback.

use callspec_core::store::{Session, Write};
use callspec_core::{Error, Result};
use callspec_http_server::{self as server, Refusal, Reply};
use http::StatusCode;
use serde_json::{Value, json};

use crate::request::{ActionParams, FeedbackKind, Input};
use crate::service::Visit;
use crate::threads::{
    MAX_DECODED_BYTES, StoredItem, check_depth, decode, put, put_item, session_id,
};
use crate::{Answer, refuse, signals, view};

/// The log of feedback, by item id.
const FEEDBACK: &str = "chatkit.feedback";
const MAX_ITEMS_PER_FEEDBACK: usize = 200;

/// What a widget or the page asks for. The kind and payload come from the browser: check them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Action {
    /// Who asks.
    pub user: String,
    /// The id of the thread's session.
    pub session: String,
    /// The action's `type`.
    pub kind: String,
    /// Its payload, with any form values; null if it has none.
    pub payload: Value,
    /// The widget that sent it, as it is stored.
    pub widget: Option<Value>,
}

/// What is to follow an [`Action`]. By default, nothing.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Reaction {
    widget: Option<Value>,
    message: Option<String>,
    effects: Vec<Value>,
}

/// A person's thumb on some items.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Feedback {
    /// Who gave it.
    pub user: String,
    /// The id of the thread's session.
    pub session: String,
    /// The items, as ChatKit shows them.
    pub items: Vec<Value>,
    /// Whether the thumb is up.
    pub is_positive: bool,
}

impl Reaction {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the widget that sent the action.
    pub fn widget(self, widget: Value) -> Self {
        Self {
            widget: Some(widget),
            ..self
        }
    }

    /// Runs a turn as if the person had typed `message`. Not for an action with `streaming: false`.
    pub fn say(self, message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            ..self
        }
    }

    /// Calls the page's `onEffect`. Not for an action with `streaming: false`.
    pub fn effect(mut self, name: &str, data: Value) -> Self {
        self.effects.push(signals::effect_event(name, data));
        self
    }
}

impl<T: Answer> Visit<T> {
    pub(crate) async fn act(self, params: ActionParams, streams: bool) -> Result<Reply> {
        let ActionParams {
            thread_id,
            item_id,
            action,
        } = params;
        let threads = &self.threads;
        let session = threads.open(&thread_id).await?.id;
        let Some(handle) = &self.config.options.on_action else {
            return refuse(Refusal::bad_request("this server takes no actions"));
        };
        let sender = match &item_id {
            Some(id) => {
                let (_, stored) = threads.item(&session, id).await?;
                Some(stored.item)
            }
            None => None,
        };
        if sender.as_ref().is_some_and(|item| item["type"] != "widget") {
            return refuse(Refusal::bad_request("`item_id` is not that of a widget"));
        }

        let handled = handle(Action {
            user: threads.user.clone(),
            session,
            kind: action.r#type,
            payload: action.payload,
            widget: sender.as_ref().map(|item| item["widget"].clone()),
        });
        let Reaction {
            widget,
            message,
            mut effects,
        } = callspec_core::standalone(handled).await.map_err(internal)?;
        let lacks_widget = widget.is_some() && sender.is_none();
        let lacks_stream = !streams && (message.is_some() || !effects.is_empty());
        if lacks_widget || lacks_stream {
            return Err(Error::Config(
                "the reaction needs a widget or a stream that this action does not have".into(),
            ));
        }

        let mut reply = json!({});
        if let (Some(widget), Some(mut item), Some(id)) = (widget, sender, &item_id) {
            check_depth(&widget)?;
            item["widget"] = widget;
            let replace = async |session: Session| {
                // A retry may have removed the item while the handler ran.
                threads.item(&session.id, id).await?;
                Ok(Write::new("", vec![put_item(item.clone())]))
            };
            threads.amend(&thread_id, replace).await?;
            effects.insert(0, json!({ "type": "thread.item.replaced", "item": item }));
            reply["updated_item"] = item;
        }
        if let Some(message) = message {
            let input = Input::of_text(message);
            return self.say(Some(thread_id), input, effects).await;
        }
        if !streams {
            return Ok(server::json(StatusCode::OK, &reply));
        }
        let mut events = Vec::new();
        server::write_event(&mut events, &view::stream_options());
        for effect in &effects {
            server::write_event(&mut events, effect);
        }
        Ok(server::bytes("text/event-stream", events))
    }

    pub(crate) async fn note_feedback(
        &self,
        thread: String,
        ids: Vec<String>,
        kind: FeedbackKind,
    ) -> Result<()> {
        if !(1..=MAX_ITEMS_PER_FEEDBACK).contains(&ids.len()) {
            return refuse(Refusal::bad_request(format!(
                "feedback is on 1 to {MAX_ITEMS_PER_FEEDBACK} items"
            )));
        }
        let threads = &self.threads;
        let session = threads.open(&thread).await?.id;
        let mut items = Vec::new();
        let mut bytes = 0;
        for id in &ids {
            if bytes >= MAX_DECODED_BYTES {
                return refuse(Refusal::bad_request(
                    "those items are too large for one feedback: name fewer",
                ));
            }
            let entry = threads.entry(&session, id).await?;
            bytes += entry.data.len();
            items.push(decode::<StoredItem>(&entry)?.item);
        }
        let record = json!({ "kind": kind });
        let changes: Vec<_> = ids.iter().map(|id| put(FEEDBACK, id, &record)).collect();
        threads
            .amend(&thread, |_| async { Ok(Write::new("", changes.clone())) })
            .await?;
        let Some(handle) = &self.config.options.on_feedback else {
            return Ok(());
        };
        let feedback = Feedback {
            user: threads.user.clone(),
            session: session_id(&thread),
            items,
            is_positive: kind == FeedbackKind::Positive,
        };
        callspec_core::standalone(handle(feedback))
            .await
            .map_err(internal)
    }
}

/// Keeps a handler's error, whatever its kind, from being shown to the client.
fn internal(error: Error) -> Error {
    Error::Other(error.into())
}
