//! The one path by which executions are written: in batches, each one transaction.
//!
//! Writers add rows to the open batch, which one task takes and commits. A batch holds one row for
//! each id, merged by the same rule as the database's: the first final state stays. After a
//! failure, rows that were saved behind go back in ahead of newer ones, and those who wait get the
//! error.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_util::lock;
use sqlx::{AssertSqlSafe, Row, query};
use tokio::sync::{Notify, oneshot};

use super::{CHANNEL, Database, unavailable};
use crate::Answer;
use crate::execution::{Execution, Json};

/// How long records that nobody waits for are gathered.
const GATHERING: Duration = Duration::from_millis(25);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Past this, new executions wait for the database to catch up.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
const BYTES_PER_ROW: usize = 1024;
const COLUMNS: usize = 11;

/// The first final state stays, and until then only the plane that has the execution may move it.
const ON_CONFLICT: &str = "ON CONFLICT (id) DO UPDATE
    SET completed_at = excluded.completed_at, state = excluded.state, result = excluded.result
    WHERE callspec_mesh_executions.completed_at IS NULL
        AND (excluded.completed_at IS NOT NULL OR callspec_mesh_executions.plane = excluded.plane)
    RETURNING id";

#[derive(Default)]
pub(super) struct Writer {
    batch: Mutex<Batch>,
    has_work: Notify,
    is_awaited: Notify,
}

#[derive(Default)]
struct Batch {
    /// In order of id, so that two planes lock rows in the same order.
    rows: BTreeMap<Arc<str>, Pending>,
    bytes: usize,
    /// Each is told whether the row of that id was written.
    waiters: Vec<(Arc<str>, oneshot::Sender<Answer<bool>>)>,
    is_writing: bool,
}

struct Pending {
    execution: Execution,
    /// Whether another plane may be waiting for its end.
    is_announced: bool,
    /// Whether it is tried again after a failure. If not, its writer is told.
    is_kept: bool,
}

impl Batch {
    /// Keeps to the rule of [`ON_CONFLICT`], and says whether the row got in.
    fn add(&mut self, mut row: Pending) -> bool {
        let new = &mut row.execution;
        if let Some(Pending {
            execution: old,
            is_kept,
            ..
        }) = self.rows.get(&new.id)
        {
            if !old.is_open() || new.is_open() && (old.plane.is_none() || old.plane != new.plane) {
                return false;
            }
            *new = Execution {
                completed_at: new.completed_at,
                state: new.state.clone(),
                result: new.result.take(),
                ..old.clone()
            };
            row.is_kept |= is_kept;
        }
        self.bytes += BYTES_PER_ROW + text(&new.input).len() + text(&new.result).len();
        self.rows.insert(new.id.clone(), row);
        true
    }
}

impl Database {
    /// Writes it soon. With `is_announced`, the other planes hear if it has ended.
    pub(crate) fn save_behind(&self, execution: Execution, is_announced: bool) {
        lock(&self.writer.batch).add(Pending {
            execution,
            is_announced,
            is_kept: true,
        });
        self.writer.has_work.notify_one();
    }

    /// Writes it durably, and says whether it was this state that got in.
    pub(crate) async fn save(&self, execution: Execution) -> Answer<bool> {
        let id = execution.id.clone();
        let row = Pending {
            execution,
            is_announced: true,
            is_kept: false,
        };
        let (is_added, written) = {
            let mut batch = lock(&self.writer.batch);
            let is_added = batch.add(row);
            (is_added, self.await_batch(&mut batch, id))
        };
        Ok(written.await? && is_added)
    }

    /// Waits until all that was saved behind can be read.
    pub(crate) async fn settled(&self) -> Answer<()> {
        let written = {
            let mut batch = lock(&self.writer.batch);
            if batch.rows.is_empty() && !batch.is_writing {
                return Ok(());
            }
            self.await_batch(&mut batch, Arc::default())
        };
        written.await.map(drop)
    }

    pub(crate) fn is_behind(&self) -> bool {
        lock(&self.writer.batch).bytes > MAX_BACKLOG_BYTES
    }

    fn await_batch(
        &self,
        batch: &mut Batch,
        id: Arc<str>,
    ) -> impl Future<Output = Answer<bool>> + use<> {
        let (sender, written) = oneshot::channel();
        batch.waiters.push((id, sender));
        self.writer.has_work.notify_one();
        self.writer.is_awaited.notify_one();
        async {
            written
                .await
                .unwrap_or_else(|_| Err(unavailable(sqlx::Error::PoolClosed)))
        }
    }

    pub(crate) async fn write_behind(&self) {
        let Writer {
            batch,
            has_work,
            is_awaited,
        } = &self.writer;
        loop {
            has_work.notified().await;
            let _ = tokio::time::timeout(GATHERING, is_awaited.notified()).await;
            let next = Batch {
                is_writing: true,
                ..Batch::default()
            };
            let Batch { rows, waiters, .. } = std::mem::replace(&mut *lock(batch), next);
            let written = self
                .write(&Vec::from_iter(rows.values()))
                .await
                .map_err(unavailable);
            {
                let mut batch = lock(batch);
                batch.is_writing = false;
                if written.is_err() {
                    let newer = std::mem::take(&mut batch.rows);
                    batch.bytes = 0;
                    let kept = rows.into_values().filter(|row| row.is_kept);
                    for row in kept.chain(newer.into_values()) {
                        batch.add(row);
                    }
                }
            }
            for (id, waiter) in waiters {
                let is_written = written.as_ref().map(|ids| ids.contains(&*id));
                let _ = waiter.send(is_written.map_err(Clone::clone));
            }
            if written.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                has_work.notify_one();
            }
        }
    }

    async fn write(&self, mut rows: &[&Pending]) -> sqlx::Result<HashSet<String>> {
        let mut written = HashSet::new();
        if rows.is_empty() {
            return Ok(written);
        }
        let mut db = self.begin().await?;
        // Few sizes, so that few statements are prepared.
        while let Some(size) = [32, 8, 2, 1].into_iter().find(|&size| size <= rows.len()) {
            let chunk = rows.split_off(..size).unwrap_or_default();
            let values = Vec::from_iter((0..size).map(placeholders)).join("),(");
            let mut insert = query(AssertSqlSafe(format!(
                "INSERT INTO callspec_mesh_executions VALUES ({values}) {ON_CONFLICT}"
            )));
            for Pending { execution: row, .. } in chunk {
                insert = insert
                    .bind(&*row.id)
                    .bind(&*row.run)
                    .bind(row.depth)
                    .bind(row.started_at)
                    .bind(row.deadline)
                    .bind(row.completed_at)
                    .bind(row.plane.as_deref())
                    .bind(json(&row.origin)?)
                    .bind(json(&row.state)?)
                    .bind(text(&row.input))
                    .bind(text(&row.result));
            }
            for row in insert.fetch_all(&mut *db).await? {
                written.insert(row.try_get(0)?);
            }
            let ids: Vec<&str> = chunk
                .iter()
                .filter(|row| row.is_announced && !row.execution.is_open())
                .map(|row| &*row.execution.id)
                .filter(|id| written.contains(*id))
                .collect();
            if self.postgres_url.is_some() && !ids.is_empty() {
                query("SELECT 1 FROM pg_notify($1, $2)")
                    .bind(CHANNEL)
                    .bind(ids.join(" "))
                    .execute(&mut *db)
                    .await?;
            }
        }
        db.commit().await?;
        Ok(written)
    }
}

/// The parameters of one row of an insert: `$1,$2,..` for row 0.
fn placeholders(row: usize) -> String {
    let parameters = (1..=COLUMNS).map(|column| format!("${}", row * COLUMNS + column));
    Vec::from_iter(parameters).join(",")
}

fn text(json: &Option<Json>) -> &str {
    json.as_ref().map_or("null", |json| json.get())
}

pub(super) fn json(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}
