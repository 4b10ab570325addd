use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;

/// Past this many encodings of one value, further ones are made anew each time.
const MAX_ENCODINGS: usize = 16;

/// The wire forms of an immutable value, by key: an append-only list that readers walk without a
/// lock.
#[derive(Default)]
pub(crate) struct Encodings(OnceLock<Box<Encoding>>);

struct Encoding {
    key: u64,
    bytes: Bytes,
    next: Encodings,
}

impl Encodings {
    #[inline]
    pub(crate) fn get_or_encode<E>(
        &self,
        key: u64,
        encode: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Cow<'_, Bytes>, E> {
        if let Some(found) = self.iter().find(|encoding| encoding.key == key) {
            return Ok(Cow::Borrowed(&found.bytes));
        }
        Ok(self.add(key, encode()?))
    }

    fn add(&self, key: u64, bytes: Vec<u8>) -> Cow<'_, Bytes> {
        let mut bytes = Bytes::from(bytes.into_boxed_slice());
        let mut slot = self;
        for _ in 0..MAX_ENCODINGS {
            let held = slot.0.get_or_init(|| {
                Box::new(Encoding {
                    key,
                    bytes: std::mem::take(&mut bytes),
                    next: Encodings::default(),
                })
            });
            if held.key == key {
                return Cow::Borrowed(&held.bytes);
            }
            slot = &held.next;
        }
        Cow::Owned(bytes)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.iter()
            .map(|encoding| size_of::<Encoding>() + encoding.bytes.len())
            .sum()
    }

    fn iter(&self) -> impl Iterator<Item = &Encoding> {
        std::iter::successors(self.0.get(), |encoding| encoding.next.0.get()).map(Box::as_ref)
    }
}
