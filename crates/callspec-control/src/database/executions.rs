//! Reading executions, and their notes.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, Row, query, query_scalar};

use super::writer::json;
use super::{Database, unavailable};
use crate::execution::Execution;
use crate::{Answer, digest, now};

const MAX_NOTES: i64 = 1000;

macro_rules! whole {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " id, run, depth, started_at, deadline, completed_at, plane, origin, state, \
             input, result ",
            $after
        )
    };
}

/// Without input and result, which may be large.
macro_rules! outlines_where {
    ($rest:literal) => {
        concat!(
            "SELECT id, run, depth, started_at, deadline, completed_at, plane, origin, state, \
             'null', 'null' ",
            "FROM callspec_mesh_executions WHERE ",
            $rest
        )
    };
}

pub(super) fn parsed<T: DeserializeOwned>(row: &AnyRow, column: usize) -> sqlx::Result<T> {
    serde_json::from_str(&row.try_get::<String, _>(column)?).map_err(sqlx::Error::decode)
}

fn execution(row: &AnyRow) -> sqlx::Result<Execution> {
    Ok(Execution {
        id: row.try_get::<String, _>(0)?.into(),
        run: row.try_get::<String, _>(1)?.into(),
        depth: row.try_get(2)?,
        started_at: row.try_get(3)?,
        deadline: row.try_get(4)?,
        completed_at: row.try_get(5)?,
        plane: row.try_get::<Option<String>, _>(6)?.map(Into::into),
        origin: parsed(row, 7)?,
        state: parsed(row, 8)?,
        input: parsed(row, 9)?,
        result: parsed(row, 10)?,
    })
}

impl Database {
    async fn executions(&self, statement: Query<'_, Any, AnyArguments>) -> Answer<Vec<Execution>> {
        self.settled().await?;
        let rows = statement.fetch_all(&self.pool).await.map_err(unavailable)?;
        let executions: sqlx::Result<_> = rows.iter().map(execution).collect();
        executions.map_err(unavailable)
    }

    pub(crate) async fn execution(&self, id: &str) -> Answer<Option<Execution>> {
        let select = whole!("SELECT", "FROM callspec_mesh_executions WHERE id = $1");
        let mut found = self.executions(query(select).bind(id)).await?;
        Ok(found.pop())
    }

    /// The execution, unless it is still open and with this plane. That is usual, and its input may
    /// be large.
    pub(crate) async fn unless_open_at(&self, id: &str, plane: &str) -> Answer<Option<Execution>> {
        let select = whole!(
            "SELECT",
            "FROM callspec_mesh_executions WHERE id = $1 \
             AND (completed_at IS NOT NULL OR coalesce(plane, '') <> $2)"
        );
        let mut found = self.executions(query(select).bind(id).bind(plane)).await?;
        Ok(found.pop())
    }

    /// In outline, earliest first.
    pub(crate) async fn run(&self, run: &str) -> Answer<Vec<Execution>> {
        let select = outlines_where!("run = $1 ORDER BY started_at, id");
        self.executions(query(select).bind(run)).await
    }

    pub(crate) async fn run_size(&self, run: &str) -> Answer<i64> {
        let count =
            query_scalar("SELECT count(*) FROM callspec_mesh_executions WHERE run = $1").bind(run);
        count.fetch_one(&self.pool).await.map_err(unavailable)
    }

    /// The roots of at most `limit` runs, earliest first. They are the newest runs that started at
    /// `from` or later, and before the time and the run id of `before`.
    pub(crate) async fn roots(
        &self,
        from: i64,
        before: (i64, &str),
        limit: i64,
    ) -> Answer<Vec<Execution>> {
        let select = outlines_where!(
            "depth = 0 AND run IN (
                SELECT run FROM callspec_mesh_executions AS root
                WHERE depth = 0 AND started_at BETWEEN $1 AND $2 AND (started_at < $2 OR run < $3)
                AND NOT EXISTS (
                    SELECT 1 FROM callspec_mesh_executions
                    WHERE run = root.run AND depth = 0 AND (started_at, id) < (root.started_at, root.id)
                )
                ORDER BY started_at DESC, run DESC LIMIT $4
            ) ORDER BY started_at, run"
        );
        let (time, run) = before;
        self.executions(query(select).bind(from).bind(time).bind(run).bind(limit))
            .await
    }

    /// Which of the runs that have a root in this span of time have called `function` on `node`.
    pub(crate) async fn runs_calling(
        &self,
        node: &str,
        function: &str,
        times: RangeInclusive<i64>,
    ) -> Answer<HashSet<String>> {
        // An origin's JSON starts with these two.
        let start = format!(
            r#"{{"node":{},"function":{},"#,
            Value::from(node),
            Value::from(function)
        );
        let select = query_scalar(
            "SELECT DISTINCT call.run FROM callspec_mesh_executions AS root
             JOIN callspec_mesh_executions AS call ON call.run = root.run
             WHERE root.depth = 0 AND root.started_at BETWEEN $1 AND $2
             AND substr(call.origin, 1, length($3)) = $3",
        );
        let select = select.bind(times.start()).bind(times.end()).bind(start);
        let runs = select.fetch_all(&self.pool).await.map_err(unavailable)?;
        Ok(HashSet::from_iter(runs))
    }

    pub(crate) async fn overdue(&self, since: i64) -> Answer<Vec<Execution>> {
        let select = outlines_where!("completed_at IS NULL AND deadline < $1 LIMIT 500");
        self.executions(query(select).bind(since)).await
    }

    /// Takes over some of the open executions of planes that are gone.
    pub(crate) async fn adopt_orphans(&self, plane: &str) -> Answer<Vec<Execution>> {
        // The test is made twice, since another plane may take a row while this one waits for it.
        const ORPHANED: &str = "completed_at IS NULL AND plane <> $1
            AND plane NOT IN (SELECT id FROM callspec_mesh_planes WHERE expires_at > NOW)";
        let adopt = format!(
            "UPDATE callspec_mesh_executions SET plane = $1
             WHERE {ORPHANED} \
             AND id IN (SELECT id FROM callspec_mesh_executions WHERE {ORPHANED} LIMIT 2000) {}",
            whole!("RETURNING", "")
        );
        self.executions(query(self.clocked(&adopt)).bind(plane))
            .await
    }

    /// Replaces the state of an execution that has ended with one that says more.
    pub(crate) async fn amend(&self, execution: &Execution) -> Answer<()> {
        let amend = query("UPDATE callspec_mesh_executions SET state = $1 WHERE id = $2");
        let amend = amend
            .bind(json(&execution.state).map_err(unavailable)?)
            .bind(&*execution.id);
        self.settled().await?;
        amend
            .execute(&self.pool)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    /// Deletes some of the runs that have had nothing open or new since `cutoff`, and says whether
    /// it found any.
    pub(crate) async fn forget_runs(&self, cutoff: i64) -> Answer<bool> {
        let forget = query(
            "DELETE FROM callspec_mesh_executions WHERE run IN (
                 SELECT run FROM callspec_mesh_executions AS old \
                 WHERE started_at < $1 AND NOT EXISTS (
                     SELECT 1 FROM callspec_mesh_executions WHERE run = old.run \
                     AND (completed_at IS NULL OR started_at >= $1)
                 ) LIMIT 1000)",
        );
        let _ = query("DELETE FROM callspec_mesh_planes WHERE expires_at < $1")
            .bind(cutoff)
            .execute(&self.pool)
            .await;
        let outcome = forget.bind(cutoff).execute(&self.pool).await;
        Ok(outcome.map_err(unavailable)?.rows_affected() > 0)
    }

    /// Adds a note unless it is there already, and says whether there was room.
    pub(crate) async fn add_note(&self, execution: &str, note: &Value) -> Answer<bool> {
        let add = query(
            "INSERT INTO callspec_mesh_notes SELECT $1, $2, $3, $4
             WHERE $5 > (
                 SELECT count(*) FROM callspec_mesh_notes WHERE execution = $1 AND digest <> $3
             )
             ON CONFLICT (execution, digest) DO UPDATE SET note = excluded.note",
        );
        let add = add
            .bind(execution)
            .bind(now())
            .bind(digest(&note.to_string()))
            .bind(note.to_string())
            .bind(MAX_NOTES);
        self.settled().await?;
        let added = add.execute(&self.pool).await.map_err(unavailable)?;
        Ok(added.rows_affected() > 0)
    }

    /// Those of one execution or of a whole run, earliest first, each with its execution's id.
    pub(crate) async fn notes(&self, id: &str, of_run: bool) -> Answer<Vec<(String, Value)>> {
        let select = if of_run {
            "SELECT id, note FROM callspec_mesh_notes \
             JOIN callspec_mesh_executions ON id = execution WHERE run = $1 ORDER BY noted_at"
        } else {
            "SELECT execution, note FROM callspec_mesh_notes WHERE execution = $1 ORDER BY noted_at"
        };
        let rows = query(select).bind(id).fetch_all(&self.pool).await;
        let read = |row: &AnyRow| Ok((row.try_get(0)?, parsed(row, 1)?));
        rows.and_then(|rows| rows.iter().map(read).collect())
            .map_err(unavailable)
    }
}
