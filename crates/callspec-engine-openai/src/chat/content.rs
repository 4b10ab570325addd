use std::borrow::Cow;
use std::fmt;

use callspec_dialect::{List, Loose};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

/// A message's content: text, or at Mistral and a few others a list of parts, in which reasoning is
/// such content again.
#[derive(Default)]
pub(super) enum Content<'a> {
    #[default]
    Empty,
    Text(Cow<'a, str>),
    Parts(Box<JoinedParts>),
}

#[derive(Default)]
pub(super) struct JoinedParts {
    text: String,
    thinking: String,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct ContentPart<'a> {
    text: Loose<'a>,
    thinking: Content<'a>,
}

impl Content<'_> {
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Empty => "",
            Self::Text(text) => text,
            Self::Parts(parts) => &parts.text,
        }
    }

    pub(super) fn thinking(&self) -> &str {
        if let Self::Parts(parts) = self {
            &parts.thinking
        } else {
            ""
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of parts")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Content::Empty)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Content::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Content::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
        List::deserialize(SeqAccessDeserializer::new(seq)).map(|List(parts)| join(&parts))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        ContentPart::deserialize(MapAccessDeserializer::new(map)).map(|part| join(&[part]))
    }
}

fn join<'a>(parts: &[ContentPart<'_>]) -> Content<'a> {
    let mut joined = JoinedParts::default();
    for part in parts {
        joined.text.push_str(part.text.as_str());
        joined.thinking.push_str(part.thinking.text());
    }
    Content::Parts(Box::new(joined))
}
