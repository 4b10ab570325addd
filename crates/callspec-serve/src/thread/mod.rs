//! A user's threads, for protocols whose client picks the ids and posts its own copy of the past.
//!
//! # How it works
//!
//! A thread is a session. Beside the model's history it has a log of messages: each [`UserMessage`] is
//! followed by its [`AnswerMessage`]. Both are written when the turn begins, and the answer again with
//! the turn's commit. The turn is detached. A reply follows its events with a narrator of its own, and
//! ends by sending what the stored answer has beyond those, so any process can send one.
//!
//! # What must stay true
//!
//! - Of a request, only the newest message or the decisions on the stored pause are believed.
//! - Only the newest answer can be running or paused.

mod follow;
mod message;
mod recorder;
mod request;
mod start;

use std::fmt;
use std::sync::Arc;

use callspec_core::Result;
use callspec_core::store::{List, Select, SessionStoreExt, check_id};
use callspec_http_server::Refusal;
pub use follow::{Encoder, Reader};
pub use message::{AnswerMessage, Attachment, Exchange, Failure, Status, UserMessage};
use message::{MESSAGES, user_key};
pub use request::Posted;
use sha2::{Digest, Sha256};
pub use start::Verdict;

use crate::transcript::ShowsTool;
use crate::{Answer, Visit, refuse, stored};

const MAX_ID_BYTES: usize = 256;
const THREADS_PER_PAGE: u32 = 50;
const EXCHANGES_PER_PAGE: usize = 50;
/// The exchange that crosses this is the last of its page.
const PAGE_BYTES: usize = 4 << 20;
/// Few, since each may have large files.
const EXCHANGES_PER_READ: usize = 5;

/// What the application has chosen for its threads.
#[derive(Clone)]
pub struct ThreadOptions {
    shows_tool: ShowsTool,
    /// The largest attachment.
    pub max_attachment_bytes: usize,
    /// Whether an attachment may be a link.
    pub allows_links: bool,
}

impl ThreadOptions {
    /// Sets which tools' arguments and results the browser sees.
    pub fn show_tools(&mut self, is_shown: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.shows_tool = Arc::new(is_shown);
    }
}

impl Default for ThreadOptions {
    fn default() -> Self {
        Self {
            shows_tool: Arc::new(|_| false),
            max_attachment_bytes: 10 << 20,
            allows_links: false,
        }
    }
}

/// The id of the session that holds a user's thread. No user can claim or probe another's.
pub fn session_id(user: &str, thread: &str) -> String {
    format!(
        "thread:{}:{thread}",
        callspec_util::hex(&Sha256::digest(user)[..16])
    )
}

/// One page of something, and whether there is another.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page<T> {
    /// What is on it.
    pub rows: Vec<T>,
    /// Whether there is more.
    pub has_more: bool,
}

/// A thread of the user whom a request is from. It need not exist yet. Cheap to clone.
pub struct Thread<T, P> {
    visit: Arc<Visit<T, P>>,
    session: Arc<str>,
}

impl<T: Answer, P: AsRef<ThreadOptions>> Visit<T, P> {
    /// The user's thread with this id.
    ///
    /// # Errors
    /// 400 for an id that is blank or too long.
    pub fn thread(self, id: &str) -> Result<Thread<T, P>> {
        check_client_id("id of the thread", id)?;
        Ok(Thread {
            session: session_id(&self.user, id).into(),
            visit: Arc::new(self),
        })
    }

    /// The ids and titles of the user's threads, by descending id.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn threads(&self, after: Option<&str>) -> Result<Page<(String, String)>> {
        let query = List {
            owner: Some(self.user.clone()),
            prefix: session_id(&self.user, ""),
            after: after.map(|id| session_id(&self.user, id)),
            descending: true,
            limit: THREADS_PER_PAGE + 1,
        };
        let sessions = self.store.list(&query).await?;
        let rows = sessions.iter().take(THREADS_PER_PAGE as usize);
        let rows = rows.map(|it| (it.id[query.prefix.len()..].to_owned(), stored::title_of(it)));
        Ok(Page {
            rows: rows.collect(),
            has_more: sessions.len() > THREADS_PER_PAGE as usize,
        })
    }
}

impl<T: Answer, P: AsRef<ThreadOptions>> Thread<T, P> {
    fn options(&self) -> &ThreadOptions {
        self.visit.config.options.as_ref()
    }

    /// The newest exchanges, or those before the user's message with this id. The oldest is first.
    ///
    /// # Errors
    /// 404 if there is no such message, or if the store fails.
    pub async fn history(&self, before: Option<&str>) -> Result<Page<Exchange>> {
        self.exchanges(before, EXCHANGES_PER_PAGE).await
    }

    /// The user's message with this id, as the thread has it.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn message(&self, id: &str) -> Result<Option<UserMessage>> {
        check_client_id("id of the message", id)?;
        let entry = self
            .visit
            .store
            .find(&self.session, MESSAGES, &user_key(id))
            .await?;
        entry.as_ref().map(stored::decode).transpose()
    }

    /// The newest answer, if it is to `message`.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn newest_answer_to(&self, message: &UserMessage) -> Result<Option<AnswerMessage>> {
        let newest = self.exchanges(None, 1).await?.rows.pop();
        Ok(newest.filter(|it| it.user == *message).map(|it| it.answer))
    }

    async fn exchanges(&self, before: Option<&str>, wanted: usize) -> Result<Page<Exchange>> {
        let store = &self.visit.store;
        let mut position = u32::MAX;
        if let Some(id) = before {
            match store.find(&self.session, MESSAGES, &user_key(id)).await? {
                Some(entry) => position = entry.position,
                None => return refuse(Refusal::not_found("message")),
            }
        }
        let is_running = before.is_none() && self.is_running().await?;
        let mut rows = Vec::new();
        let mut bytes = 0;
        while position > 1 && rows.len() < wanted && bytes < PAGE_BYTES {
            let select = Select::Before {
                position,
                limit: 2 * EXCHANGES_PER_READ.min(wanted) as u32,
            };
            let entries = store.read(&self.session, MESSAGES, &select).await?;
            position = 0;
            for [answer, user] in entries.as_chunks().0 {
                if bytes < PAGE_BYTES {
                    bytes += answer.data.len() + user.data.len();
                    position = user.position;
                    rows.push(Exchange {
                        user: stored::decode(user)?,
                        answer: stored::decode(answer)?,
                    });
                }
            }
        }
        if let (Some(newest), None) = (rows.first_mut(), before) {
            let has_ended = !is_running && !newest.answer.has_just_begun();
            self.catch_up(&mut newest.answer, has_ended).await?;
        }
        rows.reverse();
        Ok(Page {
            rows,
            has_more: position > 1,
        })
    }

    /// The newest answer, as it stands now.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn newest_answer(&self) -> Result<Option<AnswerMessage>> {
        let mut newest = self.stored_answer().await?;
        if let Some(answer) = &mut newest {
            self.catch_up(answer, false).await?;
        }
        Ok(newest)
    }

    async fn is_running(&self) -> Result<bool> {
        self.visit
            .config
            .runner
            .is_running(&*self.session)
            .owner(&self.visit.user)
            .await
    }

    async fn stored_answer(&self) -> Result<Option<AnswerMessage>> {
        let newest = Select::Before {
            position: u32::MAX,
            limit: 1,
        };
        let entries = self
            .visit
            .store
            .read(&self.session, MESSAGES, &newest)
            .await?;
        entries.first().map(stored::decode).transpose()
    }

    async fn answer_by_id(&self, id: &str) -> Result<Option<AnswerMessage>> {
        let entry = self.visit.store.find(&self.session, MESSAGES, id).await?;
        entry.as_ref().map(stored::decode).transpose()
    }

    /// Stops the running turn, in whatever process, and waits until it has ended.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn stop(&self) -> Result<()> {
        let Visit { config, user, .. } = &*self.visit;
        config
            .runner
            .stop(&self.session)
            .owner(user)
            .await
            .map(drop)
    }

    /// Gives it another title.
    ///
    /// # Errors
    /// 404 if it does not exist, and 400 for a title that is too long.
    pub async fn rename(&self, title: &str) -> Result<()> {
        stored::rename(&*self.visit.store, &self.session, &self.visit.user, title).await
    }

    /// Deletes it, with all that its session holds.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn delete(&self) -> Result<()> {
        self.visit.store.delete(&self.session).await.map(drop)
    }
}

fn check_client_id(what: &'static str, id: &str) -> Result<()> {
    if id.len() > MAX_ID_BYTES {
        return refuse(Refusal::bad_request(format!(
            "the {what} has more than {MAX_ID_BYTES} bytes"
        )));
    }
    check_id(what, id)
}

impl<T, P> Clone for Thread<T, P> {
    fn clone(&self) -> Self {
        Self {
            visit: self.visit.clone(),
            session: self.session.clone(),
        }
    }
}

impl<T, P> fmt::Debug for Thread<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Thread").field(&self.session).finish()
    }
}

impl fmt::Debug for ThreadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadOptions")
            .field("allows_links", &self.allows_links)
            .finish_non_exhaustive()
    }
}
