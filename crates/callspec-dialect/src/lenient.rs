//! Field types for reading replies by borrowing, which take null or an odd type for absent.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use callspec_core::Result;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::malformed;

/// The most elements in any list of a reply: parts, blocks, tool calls.
pub const MAX_LIST: usize = 4096;

/// Reads a reply or an event.
///
/// # Errors
/// [`malformed`], with the start of the text.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let start = &json[..json.floor_char_boundary(4096)];
        malformed(format_args!("{error}, in: {start}"))
    })
}

/// A field that should be text or a count.
#[derive(Debug, Clone, Default)]
pub enum Loose<'a> {
    /// Absent, null or of another type.
    #[default]
    Absent,
    /// Text.
    Text(Cow<'a, str>),
    /// A number, made whole and not negative.
    Count(u64),
}

impl Loose<'_> {
    /// The text, or `""`.
    pub fn as_str(&self) -> &str {
        if let Loose::Text(text) = self {
            text
        } else {
            ""
        }
    }

    /// The text, unless it is empty.
    pub fn non_empty(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.is_empty())
    }

    /// The number.
    pub fn count(&self) -> Option<u64> {
        match self {
            Loose::Count(count) => Some(*count),
            Loose::Text(text) => text.parse().ok(),
            Loose::Absent => None,
        }
    }

    /// Overwrites `total` if there is a number: streamed counts are running totals.
    pub fn update(&self, total: &mut u64) {
        if let Some(count) = self.count() {
            *total = count;
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Loose<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LooseVisitor)
    }
}

struct LooseVisitor;

impl<'de> Visitor<'de> for LooseVisitor {
    type Value = Loose<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.to_owned().into()))
    }

    fn visit_u64<E>(self, count: u64) -> Result<Self::Value, E> {
        Ok(Loose::Count(count))
    }

    fn visit_i64<E>(self, count: i64) -> Result<Self::Value, E> {
        Ok(count.try_into().map_or(Loose::Absent, Loose::Count))
    }

    fn visit_f64<E>(self, count: f64) -> Result<Self::Value, E> {
        Ok(Loose::Count(count as u64))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(Loose::Absent)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Loose::Absent)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(seq).map(|_| Loose::Absent)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_map(map).map(|_| Loose::Absent)
    }
}

/// An array of at most [`MAX_LIST`] elements, less its nulls. Null is empty.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

/// The first element of an array, read without allocating. Null has none.
#[derive(Debug, Clone)]
pub struct First<T>(pub Option<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Default for First<T> {
    fn default() -> Self {
        Self(None)
    }
}

struct ArrayVisitor<C>(PhantomData<C>);

trait FromArray<'de>: Default {
    fn read<A: SeqAccess<'de>>(seq: A) -> Result<Self, A::Error>;
}

impl<'de, T: Deserialize<'de>> FromArray<'de> for List<T> {
    fn read<A: SeqAccess<'de>>(mut seq: A) -> Result<Self, A::Error> {
        let mut list = Vec::new();
        while let Some(element) = seq.next_element::<Option<T>>()? {
            if list.len() == MAX_LIST {
                return Err(de::Error::custom(format_args!(
                    "a list has more than {MAX_LIST} elements"
                )));
            }
            if let Some(element) = element {
                list.push(element);
            }
        }
        Ok(Self(list))
    }
}

impl<'de, T: Deserialize<'de>> FromArray<'de> for First<T> {
    fn read<A: SeqAccess<'de>>(mut seq: A) -> Result<Self, A::Error> {
        let first = seq.next_element::<Option<T>>()?.flatten();
        IgnoredAny.visit_seq(seq).map(|_| Self(first))
    }
}

impl<'de, C: FromArray<'de>> Visitor<'de> for ArrayVisitor<C> {
    type Value = C;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<C, E> {
        Ok(C::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<C, A::Error> {
        C::read(seq)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArrayVisitor(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArrayVisitor(PhantomData))
    }
}
