//! Writes the thread in step with the turn, so that what the person sees and what the model
//! remembers agree.

use std::sync::{Arc, Mutex};

use callspec_core::store::{Change, HISTORY, Select, Session, SessionStore, SessionStoreExt};
use callspec_core::{BoxFuture, Error, Metadata, Pending, Result};
use callspec_runner::Companion;
use callspec_util::lock;
use serde_json::{Value, json};

use crate::Answer;
use crate::attachments::{FILES, File, upload_session};
use crate::pending_input::{PENDING_INPUT, PendingInput, not_waiting};
use crate::threads::{self, ITEMS, StoredItem, TITLE, Threads, decode, put, put_item};
use crate::view::{Ending, View, stream_options};

/// How a turn comes about.
pub(crate) enum Opening {
    Message {
        item: Value,
        files: Vec<File>,
        /// Set if the message starts a thread.
        title: Option<String>,
        lead: Vec<Value>,
    },
    Retry {
        item_id: String,
    },
    Resume(PendingInput),
}

pub(crate) struct ThreadWriter {
    threads: Threads,
    view: Arc<Mutex<View>>,
    opening: Mutex<Option<Opening>>,
    /// The uploads that the thread now has copies of.
    taken: Mutex<Vec<String>>,
    /// What a resumed turn was answered, and the changes that record that when it ends.
    answered: Mutex<Option<(Pending, Vec<Change>)>>,
}

impl ThreadWriter {
    pub(crate) fn new(threads: Threads, view: Arc<Mutex<View>>, opening: Opening) -> Self {
        Self {
            threads,
            view,
            opening: Mutex::new(Some(opening)),
            taken: Mutex::default(),
            answered: Mutex::default(),
        }
    }

    pub(crate) async fn drop_uploads(&self) {
        let taken = std::mem::take(&mut *lock(&self.taken));
        for id in taken {
            // One that stays goes when the user has too many.
            let _ = self.threads.store.delete(&upload_session(&id)).await;
        }
    }

    fn send(&self, event: &Value) {
        lock(&self.view).send(event);
    }

    fn withdraw(&self, ids: &[String]) -> Vec<Change> {
        ids.iter()
            .for_each(|id| self.send(&json!({ "type": "thread.item.removed", "item_id": id })));
        ids.iter()
            .map(|id| Change::Remove {
                log: ITEMS.into(),
                key: id.clone(),
            })
            .chain([end_pending_input()])
            .collect()
    }

    async fn pending_input(&self, session: &str) -> Result<Option<PendingInput>> {
        self.threads
            .store
            .find(session, PENDING_INPUT, PENDING_INPUT)
            .await?
            .as_ref()
            .map(decode)
            .transpose()
    }

    /// What a new message does to a turn that waits: its question lapses, and its messages never
    /// reach the history.
    async fn cancel_pause(&self, session: &str) -> Result<Vec<Change>> {
        let Some(PendingInput {
            mut item,
            mut provisional,
            ..
        }) = self.pending_input(session).await?
        else {
            return Ok(Vec::new());
        };
        if item["type"] == "client_tool_call" {
            provisional.extend(item["id"].as_str().map(str::to_owned));
            return Ok(self.withdraw(&provisional));
        }
        item["status"] = "skipped".into();
        self.send(&json!({ "type": "thread.item.replaced", "item": item }));
        Ok([self.withdraw(&provisional), vec![put_item(item, None)]].concat())
    }

    async fn rewind(&self, session: &str, item_id: &str) -> Result<Vec<Change>> {
        let (position, StoredItem { after_turn, .. }) = self.threads.item(session, item_id).await?;
        let cuts = [(ITEMS, position), (HISTORY, after_turn.unwrap_or(u32::MAX))];
        let mut changes = Vec::from(cuts.map(|(log, after)| Change::Cut {
            log: log.into(),
            after,
        }));
        for entry in self
            .threads
            .store
            .read(
                session,
                ITEMS,
                &Select::After {
                    position,
                    limit: u32::MAX,
                },
            )
            .await?
        {
            let later = decode::<StoredItem>(&entry)?.item;
            let files = later["attachments"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|file| file["id"].as_str());
            changes.extend(files.map(|id| Change::Remove {
                log: FILES.into(),
                key: id.into(),
            }));
        }
        changes.push(end_pending_input());
        Ok(changes)
    }
}

impl<T: Answer> Companion<T> for ThreadWriter {
    fn begin<'a>(
        &'a self,
        store: &'a dyn SessionStore,
        session: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>> {
        Box::pin(async move {
            let mut changes = Vec::new();
            let mut metadata = Metadata::new();
            let opening = lock(&self.opening).take();
            match (opening, session.map(|session| session.id.as_str())) {
                (
                    Some(Opening::Message {
                        item,
                        files,
                        title,
                        lead,
                    }),
                    session,
                ) if session.is_none() == title.is_some() => {
                    let mut after_turn = 0;
                    if let Some(session) = session {
                        let newest = store
                            .read(
                                session,
                                HISTORY,
                                &Select::Before {
                                    position: u32::MAX,
                                    limit: 1,
                                },
                            )
                            .await?;
                        after_turn = newest.first().map_or(0, |entry| entry.position);
                        changes = self.cancel_pause(session).await?;
                    }
                    if let Some(title) = title {
                        let thread =
                            threads::thread(item["thread_id"].as_str().unwrap_or_default(), &title);
                        self.send(&json!({ "type": "thread.created", "thread": thread }));
                        metadata.insert(TITLE.into(), title.into());
                    }
                    lead.iter().for_each(|event| self.send(event));
                    self.send(&json!({ "type": "thread.item.done", "item": item }));
                    self.send(&stream_options());
                    changes.extend(
                        files
                            .iter()
                            .map(File::put)
                            .chain([put_item(item, Some(after_turn))]),
                    );
                    *lock(&self.taken) = files.into_iter().map(|file| file.id).collect();
                }
                (Some(Opening::Retry { item_id }), Some(session)) => {
                    changes = self.rewind(session, &item_id).await?;
                    self.send(&stream_options());
                }
                (
                    Some(Opening::Resume(PendingInput {
                        pending,
                        item,
                        provisional,
                    })),
                    Some(session),
                ) => {
                    if self
                        .pending_input(session)
                        .await?
                        .is_none_or(|asked| asked.item["id"] != item["id"])
                    {
                        return not_waiting();
                    }
                    self.send(&stream_options());
                    if item["type"] == "structured_input" {
                        self.send(&json!({ "type": "thread.item.replaced", "item": item }));
                    }
                    // The replay shows those messages again, below the answer.
                    *lock(&self.answered) = Some((
                        pending,
                        [self.withdraw(&provisional), vec![put_item(item, None)]].concat(),
                    ));
                }
                // It was deleted just now.
                _ => return Err(Error::NotOwner),
            }
            Ok((changes, metadata))
        })
    }

    fn end(&self, result: Result<&T, &Error>) -> Vec<Change> {
        let (answered, mut changes) = lock(&self.answered).take().unzip();
        let ending = match (result, answered) {
            (Ok(answer), _) => {
                Ending::Answer(serde_json::to_string_pretty(answer).unwrap_or_default())
            }
            (Err(Error::Stopped), _) => Ending::Stopped,
            (Err(Error::Paused(pause)), _) if let Some(first) = pause.waiting.first() => {
                Ending::Paused(first.clone())
            }
            (Err(Error::BadDecision(mistake)), Some(pending)) => {
                self.send(&json!({ "type": "notice", "level": "warning", "message": mistake }));
                Ending::Paused(pending)
            }
            (Err(_), _) => Ending::Failed,
        };
        let (items, pending_input) = lock(&self.view).end(ending);
        let items = items.into_iter().map(|item| put_item(item, None));
        changes
            .take()
            .into_iter()
            .flatten()
            .chain(items)
            .chain(pending_input.map(|asked| put(PENDING_INPUT, PENDING_INPUT, &asked)))
            .collect()
    }

    fn saved(&self) {
        lock(&self.view).is_saved = true;
    }
}

fn end_pending_input() -> Change {
    Change::Remove {
        log: PENDING_INPUT.into(),
        key: PENDING_INPUT.into(),
    }
}
