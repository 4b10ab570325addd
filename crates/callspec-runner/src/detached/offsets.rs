//! The stored form of a list of offsets: their bytes, in base64. There is one for each delta, and a
//! JSON array would cost more to write and read than all the rest of a batch.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(super) fn serialize<S: Serializer>(offsets: &[u16], serializer: S) -> Result<S::Ok, S::Error> {
    let pairs = Vec::from_iter(offsets.iter().map(|offset| offset.to_le_bytes()));
    serializer.serialize_str(&BASE64_STANDARD.encode(pairs.as_flattened()))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<u16>, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
    let bytes = bytes.map_err(D::Error::custom)?;
    let (pairs, _) = bytes.as_chunks();
    Ok(pairs.iter().map(|pair| u16::from_le_bytes(*pair)).collect())
}
