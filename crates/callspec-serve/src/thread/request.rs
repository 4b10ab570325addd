//! Reading a request that has the client's whole copy of the conversation in it.

use std::collections::BTreeMap;

use axum::body::Body;
use callspec_http_server::{Refusal, limit_values, parse_json};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::ThreadOptions;
use crate::{RequestFields, Visit};

/// For the conversation's text, and a few attachments of the largest size.
const MAX_TEXT_BYTES: usize = 8 << 20;
const ATTACHMENTS_PER_BODY: usize = 6;
/// JSON takes many times its size once it is parsed.
const MAX_FIELD_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 2_000_000;
/// In the messages that are read.
const MAX_PARSED_VALUES: usize = 200_000;
/// More than one pause can wait for.
const MAX_TAIL: usize = 1024;

/// A request's body, of which only the end of `messages` is parsed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Posted<F, M> {
    /// The fields besides `messages`.
    pub fields: F,
    /// The last message, and those before it for as long as all are wanted. The newest is first.
    pub tail: Vec<M>,
}

impl<T, P: AsRef<ThreadOptions>> Visit<T, P> {
    /// Reads the body, and leaves its [`RequestFields`] for the application. `comes_in_rows` says
    /// whether the message before one is wanted too.
    ///
    /// # Errors
    /// 400, 413 or 415, saying what is wrong.
    pub async fn read_posted<F: DeserializeOwned, M: DeserializeOwned>(
        &mut self,
        body: Body,
        comes_in_rows: fn(&M) -> bool,
    ) -> Result<Posted<F, M>, Refusal> {
        let largest = self.config.options.as_ref().max_attachment_bytes;
        let limit = largest
            .saturating_mul(ATTACHMENTS_PER_BODY)
            .saturating_add(MAX_TEXT_BYTES);
        let body = self.read_json(body, limit).await?;
        limit_values(&body, MAX_VALUES)?;
        let mut raw: BTreeMap<String, &RawValue> = parse_json(&body)?;
        let messages = raw
            .remove("messages")
            .ok_or_else(|| Refusal::bad_request("the body has no `messages`"))?;
        if body.len() - messages.get().len() > MAX_FIELD_BYTES {
            return Err(Refusal::bad_request(format!(
                "the fields besides `messages` have over {MAX_FIELD_BYTES} bytes"
            )));
        }
        let mut fields = Map::new();
        for (name, value) in raw {
            fields.insert(name, parse_json(value.get().as_bytes())?);
        }
        let mut tail = Vec::new();
        let messages: Vec<&RawValue> = parse_json(messages.get().as_bytes())?;
        let mut values_left = MAX_PARSED_VALUES;
        for message in messages.into_iter().rev().take(MAX_TAIL) {
            values_left -= limit_values(message.get().as_bytes(), values_left)?;
            tail.push(parse_json(message.get().as_bytes())?);
            if !tail.last().is_some_and(comes_in_rows) {
                break;
            }
        }
        let own = parse_json(Value::Object(fields.clone()).to_string().as_bytes())?;
        self.head.extensions.insert(RequestFields(fields));
        Ok(Posted { fields: own, tail })
    }
}
