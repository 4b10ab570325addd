use std::borrow::Cow;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use callspec_util::lock;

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

/// From this size on, a lock costs nothing beside sending the value.
const LARGE_BYTES: usize = 4 << 10;

/// The wire forms of some items of a history. Those of large ones can be released.
pub(crate) enum ItemEncodings {
    Small(Encodings),
    Large(Mutex<Arc<Encodings>>),
}

impl ItemEncodings {
    pub(crate) fn for_size(bytes: usize) -> Self {
        if bytes < LARGE_BYTES {
            Self::Small(Encodings::default())
        } else {
            Self::Large(Mutex::default())
        }
    }

    #[inline]
    pub(crate) fn with<T>(&self, read: impl FnOnce(&Encodings) -> T) -> T {
        match self {
            Self::Small(encodings) => read(encodings),
            Self::Large(current) => {
                let encodings = lock(current).clone();
                read(&encodings)
            }
        }
    }

    pub(crate) fn release(&self) {
        if let Self::Large(current) = self {
            *lock(current) = Arc::default();
        }
    }
}
