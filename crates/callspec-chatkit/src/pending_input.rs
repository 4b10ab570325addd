//! What a paused turn waits for, as a form or a call to the browser, and the way back to a
//! decision.

use std::collections::HashMap;

use callspec_core::store::{Change, SessionStoreExt};
use callspec_core::{Need, Pending, Result};
use callspec_http_server::Refusal;
use callspec_runner::Decision;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::refuse;
use crate::request::{Given, Submission};
use crate::threads::{ITEMS, Threads, check_depth, decode, id_of, put};

/// The log whose one entry, under the same name, is a [`PendingInput`].
const PENDING_INPUT: &str = "chatkit.inquiry";
const APPROVE: &str = "Approve";
const CARRY_ON: &str = "Carry on";
const ANSWERED: &str = "You have answered this, but the assistant has not finished.";
const LAPSED: &str = "This lapsed before it was answered.";
const WHOLE: &str = "answer";

/// What the thread is asked just now. A turn that waits for several things asks for one at a time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PendingInput {
    pub(crate) pending: Pending,
    /// The id of the turn that waits. Empty if that is not known.
    #[serde(default)]
    pub(crate) turn: String,
    pub(crate) item: Value,
    /// The messages that the turn has shown, oldest first. They are in no history until it commits.
    pub(crate) provisional: Vec<String>,
    /// Set if the turn has asked before: the position of its first input in the thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_position: Option<u32>,
    /// Set while the run that got the answer has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sent: Option<SentAnswer>,
}

/// What the person has answered to a [`PendingInput`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SentAnswer {
    /// Its item, filled in.
    pub(crate) item: Value,
    pub(crate) decision: Decision,
}

impl SentAnswer {
    /// What the thread shows if the run dies. `None` for a call to the browser, which the page
    /// answers again by itself.
    pub(crate) fn form_to_carry_on(&self) -> Option<Value> {
        let first = self.item.pointer("/inputs/0")?;
        let question = format!("{}\n{ANSWERED}", first["question"].as_str()?);
        let choices = json!({ "enum": [CARRY_ON] });
        let mut form = self.item.clone();
        form["status"] = "pending".into();
        form["inputs"] = json!([input(first["id"].as_str()?, &question, &choices)]);
        Some(form)
    }

    /// Whether it comes from that form.
    pub(crate) fn carries_on(&self) -> bool {
        self.item.pointer("/inputs/0/answer/values") == Some(&json!([CARRY_ON]))
    }

    pub(crate) fn is_skipped(&self) -> bool {
        self.item["status"] == "skipped"
    }
}

/// The fields of the item that asks for `need`.
pub(crate) fn present(need: &Need) -> Value {
    let inputs = match need {
        Need::Question { data, .. } if let Some(call) = data.get("client_tool") => {
            return json!({
                "type": "client_tool_call",
                "status": "pending",
                "call_id": call["call_id"],
                "name": call["name"],
                "arguments": call["arguments"],
            });
        }
        Need::Question {
            text,
            schema,
            fields,
            ..
        } => question_inputs(text, schema, fields),
        _ => vec![input(
            WHOLE,
            &need.to_string(),
            &json!({ "enum": [APPROVE, "Reject"] }),
        )],
    };
    json!({ "type": "structured_input", "status": "pending", "inputs": inputs })
}

/// One input for each field of a struct, or one for the whole of anything else.
fn question_inputs(text: &str, schema: &Value, fields: &[String]) -> Vec<Value> {
    if fields.is_empty() {
        return vec![input(WHOLE, text, schema)];
    }
    let mut inputs = Vec::new();
    for name in fields {
        let field = &schema["properties"][name];
        let label = field["description"].as_str().unwrap_or(name);
        if inputs.is_empty() {
            inputs.push(input(name, &format!("{text}\n{label}"), field));
        } else {
            inputs.push(input(name, label, field));
        }
    }
    inputs
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name
        || schema["type"]
            .as_array()
            .is_some_and(|types| types.contains(&name.into()))
}

fn choices(schema: &Value) -> Vec<&str> {
    let list = |key| schema[key].as_array().into_iter().flatten();
    let own = list("enum")
        .chain(schema.get("const"))
        .filter_map(Value::as_str);
    let yes_or_no = ["Yes", "No"]
        .into_iter()
        .filter(|_| has_type(schema, "boolean"));
    own.chain(yes_or_no)
        .chain(
            list("oneOf")
                .chain(list("anyOf"))
                .chain(schema.get("items"))
                .flat_map(choices),
        )
        .collect()
}

fn input(id: &str, question: &str, schema: &Value) -> Value {
    let choices = choices(schema);
    if choices.is_empty() {
        return json!({ "type": "freeform", "id": id, "question": question });
    }
    let options: Vec<_> = choices
        .iter()
        .map(|value| json!({ "value": value }))
        .collect();
    json!({
        "type": "multiple_choice",
        "id": id,
        "question": question,
        "options": options,
        "multiple": has_type(schema, "array"),
    })
}

/// What the person typed or chose, as the JSON that `schema` describes. What does not fit is
/// refused later.
fn read(values: &[String], schema: &Value) -> Value {
    if has_type(schema, "array") {
        return values
            .iter()
            .map(|value| read(std::slice::from_ref(value), &schema["items"]))
            .collect();
    }
    let Some(text) = values.first().map(|text| text.trim()) else {
        return Value::Null;
    };
    match choices(schema)
        .into_iter()
        .find(|choice| choice.to_lowercase() == text.to_lowercase())
    {
        Some(choice) if has_type(schema, "boolean") => (choice == "Yes").into(),
        Some(choice) => choice.into(),
        None if has_type(schema, "string") => text.into(),
        None => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

pub(crate) fn not_waiting<T>() -> Result<T> {
    refuse(Refusal::new(
        StatusCode::CONFLICT,
        "the thread does not wait for that",
    ))
}

impl PendingInput {
    /// The position in the thread at which its turn first paused. A message after that has failed,
    /// or it would have ended the pause.
    pub(crate) async fn paused_since(&self, threads: &Threads, session: &str) -> Result<u32> {
        let own = threads.entry(session, id_of(&self.item)).await?.position;
        Ok(self.first_position.map_or(own, |first| first.min(own)))
    }

    /// The messages that its turn has shown, as the thread has them.
    pub(crate) async fn provisional_items(
        &self,
        threads: &Threads,
        session: &str,
    ) -> Result<Vec<Value>> {
        let Some(oldest) = self.provisional.first() else {
            return Ok(Vec::new());
        };
        let Some(oldest) = threads.store.find(session, ITEMS, oldest).await? else {
            return Ok(Vec::new());
        };
        let from_oldest = threads
            .items_after(session, oldest.position.saturating_sub(1))
            .await?;
        let items = from_oldest.into_iter().map(|(_, stored)| stored.item);
        let is_provisional = |item: &Value| self.provisional.iter().any(|id| id == id_of(item));
        Ok(items.filter(is_provisional).collect())
    }

    pub(crate) async fn load(threads: &Threads, session: &str) -> Result<Option<Self>> {
        let entry = threads
            .store
            .find(session, PENDING_INPUT, PENDING_INPUT)
            .await?;
        entry.as_ref().map(decode).transpose()
    }

    pub(crate) fn put(&self) -> Change {
        put(PENDING_INPUT, PENDING_INPUT, self)
    }

    pub(crate) fn remove() -> Change {
        Change::Remove {
            log: PENDING_INPUT.into(),
            key: PENDING_INPUT.into(),
        }
    }

    /// Its form, closed and saying why. `None` for a call to the browser.
    pub(crate) fn lapsed_item(&self) -> Option<Value> {
        self.closed_item(LAPSED)
    }

    /// Its form, closed and with `remark` below the question. `None` for a call to the browser.
    pub(crate) fn closed_item(&self, remark: &str) -> Option<Value> {
        let mut item = self.item.clone();
        let question = item.pointer_mut("/inputs/0/question")?;
        *question = format!("{}\n{remark}", question.as_str()?).into();
        item["status"] = "skipped".into();
        Some(item)
    }

    pub(crate) fn take_output(&mut self, result: Value) -> Result<Decision> {
        if self.item["type"] != "client_tool_call" {
            return not_waiting();
        }
        check_depth(&result)?;
        self.item["status"] = "completed".into();
        if !result.is_null() {
            self.item["output"] = result.clone();
        }
        Ok(Decision::answer(&self.pending.id, result))
    }

    pub(crate) fn take_answers(
        &mut self,
        item_id: &str,
        Submission {
            status,
            mut answers,
        }: Submission,
    ) -> Result<Decision> {
        if self.item["id"] != item_id || self.item["type"] != "structured_input" {
            return not_waiting();
        }
        answers.retain(|_, given| {
            given.values.retain(|value| !value.trim().is_empty());
            !given.skipped && !given.values.is_empty() && status.as_deref() != Some("skipped")
        });
        let is_answered = self.show_answers(&mut answers);
        let id = &self.pending.id;
        if !is_answered {
            return Ok(Decision::reject(id, "The question was skipped."));
        }
        let values = |field: &str| answers.get(field).map_or(&[][..], |given| &given.values);
        let Need::Question { schema, .. } = &self.pending.need else {
            return Ok(match values(WHOLE) {
                [choice] if choice.trim().eq_ignore_ascii_case(APPROVE) => Decision::approve(id),
                words => Decision::reject(id, format!("They said: {}", words.concat())),
            });
        };
        let Some(fields) = schema["properties"].as_object() else {
            return Ok(Decision::answer(id, read(values(WHOLE), schema)));
        };
        let mut answer = Map::new();
        for (name, field) in fields {
            if !values(name).is_empty() || has_type(field, "array") {
                answer.insert(name.clone(), read(values(name), field));
            }
        }
        Ok(Decision::answer(id, answer))
    }

    /// Fills the form in, and returns whether any of its inputs has an answer.
    fn show_answers(&mut self, answers: &mut HashMap<String, Given>) -> bool {
        let mut is_answered = false;
        for input in self.item["inputs"].as_array_mut().into_iter().flatten() {
            let Some(given) = answers.get_mut(input["id"].as_str().unwrap_or_default()) else {
                input["answer"] = json!({ "values": [], "skipped": true });
                continue;
            };
            is_answered = true;
            if input["multiple"] != true {
                given.values.truncate(1);
            }
            input["answer"] = json!(given);
        }
        self.item["status"] = if is_answered { "answered" } else { "skipped" }.into();
        is_answered
    }
}
