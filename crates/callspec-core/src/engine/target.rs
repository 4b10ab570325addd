use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::{Item, Origin};

/// Foreign call ids shorter than this are taken for counters, such as `call_0`, that recur in every
/// reply.
const SHORTEST_UNIQUE_ID: usize = 20;

/// Where an engine sends its requests, and in which form. Encodings are kept by target.
#[derive(Debug, Clone)]
pub struct Target {
    origin: Arc<str>,
    key: u64,
}

impl Target {
    /// `origin` names the dialect and server that can read this engine's opaque data; it is stored
    /// with each reply. `quirks` is everything else that the encoding depends on.
    pub fn new(origin: &str, quirks: impl Hash) -> Self {
        Self {
            origin: origin.into(),
            key: stable_hash((origin, quirks)),
        }
    }

    /// Marks `reply` as coming from here.
    pub fn sign(&self, reply: &mut Item) {
        reply.origin = Some(Origin {
            engine: self.origin.clone(),
            reply: fastrand::u32(..),
        });
    }

    /// Whether `item` came from here, so that its opaque data may be sent back.
    pub fn owns(&self, item: &Item) -> bool {
        item.origin
            .as_ref()
            .is_some_and(|origin| origin.engine == self.origin)
    }

    /// The id to send for a tool call or result of `item`. The provider's own ids are left alone. A
    /// foreign one that is not `acceptable`, or may recur, becomes nine letters and digits, the
    /// same for call and result.
    pub fn call_id<'a>(
        &self,
        item: &Item,
        id: &'a str,
        acceptable: impl Fn(&str) -> bool,
    ) -> Cow<'a, str> {
        let reply = item.origin.as_ref().map(|origin| origin.reply);
        if self.owns(item) || acceptable(id) && (reply.is_none() || id.len() >= SHORTEST_UNIQUE_ID)
        {
            return id.into();
        }
        short_id(stable_hash((reply, id))).into()
    }

    pub(crate) fn key(&self) -> u64 {
        self.key
    }
}

/// Nine letters and digits: the one form of call id that every provider accepts.
pub(crate) fn short_id(mut bits: u64) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let digit = |_| {
        let digit = DIGITS[(bits % 62) as usize];
        bits /= 62;
        char::from(digit)
    };
    (0..9).map(digit).collect()
}

/// The same for one value in every process of one program.
pub(crate) fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
