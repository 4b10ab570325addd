//! What the threads of every front end do with their sessions.

use callspec_core::error::StoreError;
use callspec_core::store::{Change, Entry, Expect, Session, SessionStore, Write};
use callspec_core::{Error, Metadata, Result};
use callspec_http_server::Refusal;
use callspec_runner::rewind_changes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::refuse;

/// The field of the session's metadata.
const TITLE: &str = "title";
const MAX_TITLE_CHARS: usize = 500;
const FIRST_TITLE_CHARS: usize = 60;
const FORMAT: u32 = 1;
const WRITE_ATTEMPTS: usize = 20;
/// How many levels of JSON are kept free for what an entry has around a value.
const RESERVED_DEPTH: usize = 8;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// The write that stores `content` with its format's version.
pub fn put(log: &str, key: &str, content: &impl Serialize) -> Change {
    Change::put(
        log,
        key,
        json!(Versioned {
            format: FORMAT,
            content
        })
        .to_string(),
    )
}

/// Reads what [`put`] has stored.
///
/// # Errors
/// If it is damaged, or of a newer format.
pub fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    let unreadable = |why| {
        StoreError::permanent(format!(
            "the thread's entry {} cannot be read: {why}",
            entry.key
        ))
    };
    let Versioned { format, content } = serde_json::from_str::<Versioned<Value>>(&entry.data)
        .map_err(|why| unreadable(why.to_string()))?;
    if format > FORMAT {
        return Err(unreadable(format!(
            "it has format version {format}: upgrade callspec"
        )));
    }
    T::deserialize(content).map_err(|why| unreadable(why.to_string()))
}

/// Refuses JSON that could be stored in an entry, but not read again.
///
/// # Errors
/// [`Error::Input`].
pub fn check_depth(value: &impl Serialize) -> Result<()> {
    // serde_json limits the depth when it parses, but not when it writes.
    let nested = (0..RESERVED_DEPTH).fold(json!(value), |inner, _| Value::Array(vec![inner]));
    match serde_json::from_str::<Value>(&nested.to_string()) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::Input("the JSON is nested too deeply".into())),
    }
}

/// A thread's title.
pub fn title_of(session: &Session) -> String {
    let title = metadata(session).remove(TITLE).unwrap_or_default();
    title.as_str().unwrap_or_default().to_owned()
}

/// A title for a thread that starts with `text`.
pub fn first_title(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace().take(FIRST_TITLE_CHARS)).join(" ");
    match line.char_indices().nth(FIRST_TITLE_CHARS) {
        Some((end, _)) => format!("{}…", line[..end].trim_end()),
        None => line,
    }
}

/// The metadata field that gives a new thread its title.
pub fn title_field(title: &str) -> Metadata {
    Metadata::from_iter([(TITLE.to_owned(), title.into())])
}

/// The writes that leave a thread's session with its first `turns`. Its title stays, since the
/// person may have chosen that.
///
/// # Errors
/// If the store fails.
pub async fn rewind(
    store: &dyn SessionStore,
    id: &str,
    turns: u32,
) -> Result<(Vec<Change>, Metadata)> {
    let (changes, mut metadata) = rewind_changes(store, id, turns).await?;
    metadata.remove(TITLE);
    Ok((changes, metadata))
}

fn metadata(session: &Session) -> Metadata {
    serde_json::from_str(&session.metadata).unwrap_or_default()
}

/// The session with this id, if it is `user`'s.
///
/// # Errors
/// [`Error::NotOwner`] both for someone else's and for none.
pub async fn open(store: &dyn SessionStore, id: &str, user: &str) -> Result<Session> {
    let session = store.session(id).await?;
    session
        .filter(|session| session.owner.as_deref() == Some(user))
        .ok_or(Error::NotOwner)
}

/// Gives a thread another title.
///
/// # Errors
/// As [`amend`], and 400 for one that is too long.
pub async fn rename(store: &dyn SessionStore, id: &str, user: &str, title: &str) -> Result<()> {
    if title.chars().count() > MAX_TITLE_CHARS {
        return refuse(Refusal::bad_request(format!(
            "a title has at most {MAX_TITLE_CHARS} characters"
        )));
    }
    let retitle = async |session: Session| {
        let mut metadata = metadata(&session);
        metadata.extend(title_field(title));
        Ok(Write {
            metadata: Some(json!(metadata).to_string()),
            ..Write::default()
        })
    };
    amend(store, id, user, retitle).await
}

/// Changes a thread without its lease, so also while a turn runs, and only if it is as `change` saw
/// it.
///
/// # Errors
/// As [`open`], and whatever `change` fails with.
pub async fn amend<F>(
    store: &dyn SessionStore,
    id: &str,
    user: &str,
    change: impl Fn(Session) -> F,
) -> Result<()>
where
    F: Future<Output = Result<Write>>,
{
    for _ in 0..WRITE_ATTEMPTS {
        let session = open(store, id, user).await?;
        let expect = Expect::Version(session.version);
        let write = Write {
            session: id.into(),
            expect,
            ..change(session).await?
        };
        match store.write(&write).await {
            Err(Error::Conflict) => {}
            written => return written.map(drop),
        }
    }
    Err(Error::Conflict)
}
