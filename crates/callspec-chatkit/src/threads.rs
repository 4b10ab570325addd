//! One user's threads in the session store.

use std::sync::Arc;

use callspec_core::store::{
    Change, Entry, List, Select, Session, SessionStore, SessionStoreExt, Uuid, Write,
};
use callspec_core::{Error, Result};
use callspec_http_server::Refusal;
use callspec_serve::stored;
pub(crate) use callspec_serve::stored::{check_depth, decode, put};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::refuse;
use crate::request::Paging;

/// Keeps threads apart from sessions that other adapters or the application make.
const PREFIX: &str = "chatkit:";
/// The log of what the person sees, by item id.
pub(crate) const ITEMS: &str = "chatkit";
/// Of the items that one request has decoded at once, which takes many times their size.
pub(crate) const MAX_DECODED_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub(crate) struct Threads {
    pub(crate) store: Arc<dyn SessionStore>,
    pub(crate) user: String,
}

/// An entry of the [`ITEMS`] log.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredItem {
    pub(crate) item: Value,
    /// For a user's message: how long the history was before it, which a retry goes back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) after_turn: Option<u32>,
    /// For a message that failed during a pause: the ids of what the paused turn has shown below it
    /// since. That turn is the older one, so a retry of the message keeps them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) overtaken_by: Vec<String>,
}

impl StoredItem {
    pub(crate) fn new(item: Value, after_turn: Option<u32>) -> Self {
        Self {
            item,
            after_turn,
            overtaken_by: Vec::new(),
        }
    }

    pub(crate) fn is_users_message(&self) -> bool {
        self.after_turn.is_some()
    }

    pub(crate) fn put(&self) -> Change {
        put(ITEMS, id_of(&self.item), self)
    }

    /// For a message that was sent during a pause, when the paused turn has got further. That turn
    /// has shown `items`, and may now be in the history.
    pub(crate) fn put_overtaken(mut self, items: &[Value], is_in_history: bool) -> Change {
        let ids = items.iter().map(|item| id_of(item).to_owned());
        self.overtaken_by.extend(ids);
        if is_in_history {
            self.after_turn = self.after_turn.map(|turns| turns.saturating_add(1));
        }
        self.put()
    }
}

/// For anything but a user's message.
pub(crate) fn put_item(item: Value) -> Change {
    StoredItem::new(item, None).put()
}

pub(crate) fn remove_item(id: &str) -> Change {
    Change::Remove {
        log: ITEMS.into(),
        key: id.to_owned(),
    }
}

pub(crate) fn id_of(item: &Value) -> &str {
    item["id"].as_str().unwrap_or_default()
}

pub(crate) fn session_id(thread: &str) -> String {
    format!("{PREFIX}{thread}")
}

/// When the thing with this id was made, if the id is one of ours.
pub(crate) fn created_at(id: &str, prefix: &str) -> Option<jiff::Timestamp> {
    let hex = id.strip_prefix(prefix)?.strip_prefix('_')?;
    let uuid = Uuid::try_parse(hex).ok()?;
    let (seconds, nanos) = uuid.get_timestamp()?.to_unix();
    jiff::Timestamp::new(seconds.try_into().ok()?, nanos.try_into().ok()?).ok()
}

/// A thread with no items.
pub(crate) fn thread(id: &str, title: &str) -> Value {
    json!({
        "id": id,
        "created_at": created_at(id, "thr").unwrap_or_default().to_string(),
        "title": title,
        "status": { "type": "active" },
        "metadata": {},
        "items": { "data": [], "has_more": false },
    })
}

fn describe(session: &Session) -> Value {
    let id = &session.id[PREFIX.len()..];
    thread(id, &stored::title_of(session))
}

/// The first `count` of `rows`, of which there are more if there is another page.
fn page<R>(rows: &[R], count: usize, show: impl Fn(&R) -> Result<Value>) -> Result<Value> {
    let shown = rows
        .iter()
        .take(count)
        .map(show)
        .collect::<Result<Vec<_>>>()?;
    let has_more = rows.len() > count;
    let mut page = json!({ "has_more": has_more });
    if has_more && let Some(last) = shown.last() {
        page["after"] = last["id"].clone();
    }
    page["data"] = shown.into();
    Ok(page)
}

/// How many of `entries` one page shows. The entry that crosses [`MAX_DECODED_BYTES`] is the last.
fn page_len(entries: &[Entry], limit: usize) -> usize {
    let mut count = 0;
    let mut bytes = 0;
    for entry in entries.iter().take(limit) {
        if bytes >= MAX_DECODED_BYTES {
            break;
        }
        bytes += entry.data.len();
        count += 1;
    }
    count
}

impl Threads {
    /// The session of a thread of this user's. Someone else's is not told apart from none.
    pub(crate) async fn open(&self, thread: &str) -> Result<Session> {
        created_at(thread, "thr").ok_or(Error::NotOwner)?;
        stored::open(&*self.store, &session_id(thread), &self.user).await
    }

    pub(crate) async fn entry(&self, session: &str, id: &str) -> Result<Entry> {
        match self.store.find(session, ITEMS, id).await? {
            Some(entry) => Ok(entry),
            None => refuse(Refusal::not_found("item")),
        }
    }

    pub(crate) async fn item(&self, session: &str, id: &str) -> Result<(u32, StoredItem)> {
        let entry = self.entry(session, id).await?;
        Ok((entry.position, decode(&entry)?))
    }

    /// The items past a position, each with its own.
    pub(crate) async fn items_after(
        &self,
        session: &str,
        position: u32,
    ) -> Result<Vec<(u32, StoredItem)>> {
        let entries = self
            .store
            .read(
                session,
                ITEMS,
                &Select::After {
                    position,
                    limit: u32::MAX,
                },
            )
            .await?;
        entries
            .iter()
            .map(|entry| Ok((entry.position, decode(entry)?)))
            .collect()
    }

    /// The user's messages past a position.
    pub(crate) async fn messages_after(
        &self,
        session: &str,
        position: u32,
    ) -> Result<Vec<StoredItem>> {
        let items = self.items_after(session, position).await?;
        let items = items.into_iter().map(|(_, stored)| stored);
        Ok(items.filter(StoredItem::is_users_message).collect())
    }

    pub(crate) async fn get(&self, session: &Session) -> Result<Value> {
        let mut thread = describe(session);
        thread["items"] = self.items(session, Paging::oldest_first()).await?;
        Ok(thread)
    }

    pub(crate) async fn list(&self, paging: Paging) -> Result<Value> {
        // A thread that was deleted since the last page is still a good cursor.
        if let Some(after) = &paging.after
            && created_at(after, "thr").is_none()
        {
            return refuse(Refusal::bad_request("`after` is not the id of a thread"));
        }
        let query = List {
            owner: Some(self.user.clone()),
            prefix: PREFIX.into(),
            after: paging.after.as_deref().map(session_id),
            descending: paging.is_descending(),
            limit: paging.limit() + 1,
        };
        let sessions = self.store.list(&query).await?;
        page(&sessions, paging.limit() as usize, |session| {
            Ok(describe(session))
        })
    }

    pub(crate) async fn items(&self, session: &Session, paging: Paging) -> Result<Value> {
        let cursor = match &paging.after {
            Some(after) => match self.store.find(&session.id, ITEMS, after).await? {
                Some(entry) => Some(entry.position),
                None => {
                    return refuse(Refusal::bad_request(
                        "`after` is not the id of an item of this thread",
                    ));
                }
            },
            None => None,
        };
        // The extra entry tells whether there is another page.
        let limit = paging.limit() + 1;
        let select = if paging.is_descending() {
            let position = cursor.unwrap_or(u32::MAX);
            Select::Before { position, limit }
        } else {
            let position = cursor.unwrap_or(0);
            Select::After { position, limit }
        };
        let entries = self.store.read(&session.id, ITEMS, &select).await?;
        let count = page_len(&entries, paging.limit() as usize);
        page(&entries, count, |entry| {
            Ok(decode::<StoredItem>(entry)?.item)
        })
    }

    pub(crate) async fn rename(&self, id: &str, title: &str) -> Result<Value> {
        let session = self.open(id).await?;
        stored::rename(&*self.store, &session.id, &self.user, title).await?;
        Ok(thread(id, title))
    }

    pub(crate) async fn delete(&self, thread: &str) -> Result<()> {
        let session = self.open(thread).await?;
        self.store.delete(&session.id).await?;
        Ok(())
    }

    /// Changes a thread without its lease, so also while a turn runs, and only if it is as `change`
    /// saw it.
    pub(crate) async fn amend<F>(&self, thread: &str, change: impl Fn(Session) -> F) -> Result<()>
    where
        F: Future<Output = Result<Write>>,
    {
        stored::amend(&*self.store, &session_id(thread), &self.user, change).await
    }
}
