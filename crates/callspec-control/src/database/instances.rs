//! The registrations of nodes: one row for each process.

use std::time::Duration;

use sqlx::{Row, query};

use super::executions::parsed;
use super::writer::json;
use super::{Database, unavailable};
use crate::registration::Registration;
use crate::{Answer, micros};

/// The part of a row that changes.
#[derive(Clone)]
pub(crate) struct InstanceRow {
    pub(crate) node: String,
    pub(crate) instance: std::sync::Arc<str>,
    pub(crate) status: String,
    pub(crate) registered_at: i64,
    pub(crate) seen_at: i64,
    /// How long ago it should have been heard from; negative while it is in time.
    pub(crate) overdue_by: i64,
}

impl Database {
    /// Also forgets the process that had this address before.
    pub(crate) async fn register(
        &self,
        registration: &Registration,
        instance: &str,
        status: &str,
        ttl: Duration,
    ) -> Answer<()> {
        let register = async {
            let mut db = self.begin().await?;
            let forget = query(
                "DELETE FROM callspec_mesh_instances \
                 WHERE node = $1 AND base_url = $2 AND instance <> $3",
            );
            forget
                .bind(&registration.id)
                .bind(&registration.base_url)
                .bind(instance)
                .execute(&mut *db)
                .await?;
            let add = query(self.clocked(
                "INSERT INTO callspec_mesh_instances \
                 VALUES ($1, $2, $3, $4, NOW, NOW, NOW + $5, $6) ON CONFLICT (node, instance)
                 DO UPDATE SET base_url = $3, status = $4, registered_at = NOW, \
                 seen_at = NOW, expires_at = NOW + $5, registration = $6",
            ));
            let add = add
                .bind(&registration.id)
                .bind(instance)
                .bind(&registration.base_url)
                .bind(status)
                .bind(micros(ttl));
            add.bind(json(registration)?).execute(&mut *db).await?;
            db.commit().await
        };
        register.await.map_err(unavailable)
    }

    /// Records a heartbeat from one process of a node, or with no `instance` from its live ones,
    /// and says whether any is known.
    pub(crate) async fn heartbeat(
        &self,
        node: &str,
        instance: Option<&str>,
        status: &str,
        ttl: Duration,
    ) -> Answer<bool> {
        let heartbeat = query(self.clocked(
            "UPDATE callspec_mesh_instances SET status = $3, seen_at = NOW, expires_at = NOW + $4
             WHERE node = $1 \
             AND (instance = $2 OR $2 = '' AND (expires_at > NOW OR registered_at = (
                 SELECT max(registered_at) FROM callspec_mesh_instances WHERE node = $1)))",
        ));
        let heartbeat = heartbeat
            .bind(node)
            .bind(instance.unwrap_or_default())
            .bind(status)
            .bind(micros(ttl));
        let updated = heartbeat.execute(&self.pool).await.map_err(unavailable)?;
        Ok(updated.rows_affected() > 0)
    }

    pub(crate) async fn instances(&self) -> Answer<Vec<InstanceRow>> {
        let select = "SELECT node, instance, status, registered_at, seen_at, NOW - expires_at \
             FROM callspec_mesh_instances
                      ORDER BY registered_at DESC";
        let read = |row: &sqlx::any::AnyRow| {
            Ok(InstanceRow {
                node: row.try_get(0)?,
                instance: row.try_get::<String, _>(1)?.into(),
                status: row.try_get(2)?,
                registered_at: row.try_get(3)?,
                seen_at: row.try_get(4)?,
                overdue_by: row.try_get(5)?,
            })
        };
        query(self.clocked(select))
            .fetch_all(&self.pool)
            .await
            .and_then(|rows| rows.iter().map(read).collect())
            .map_err(unavailable)
    }

    pub(crate) async fn registration(
        &self,
        node: &str,
        instance: &str,
    ) -> Answer<Option<Registration>> {
        let select = query(
            "SELECT registration FROM callspec_mesh_instances WHERE node = $1 AND instance = $2",
        );
        let row = select
            .bind(node)
            .bind(instance)
            .fetch_optional(&self.pool)
            .await;
        row.and_then(|row| row.map(|row| parsed(&row, 0)).transpose())
            .map_err(unavailable)
    }

    /// Forgets processes that have been gone for an hour. A node's newest stays until `cutoff`, so
    /// that it shows as down.
    pub(crate) async fn forget_instances(&self, cutoff: i64) -> Answer<()> {
        let forget = query(self.clocked(
            "DELETE FROM callspec_mesh_instances WHERE expires_at < NOW - 3600000000 \
             AND (expires_at < $1 OR registered_at < (
                 SELECT max(registered_at) FROM callspec_mesh_instances AS other \
                 WHERE other.node = callspec_mesh_instances.node))",
        ));
        forget
            .bind(cutoff)
            .execute(&self.pool)
            .await
            .map(drop)
            .map_err(unavailable)
    }
}
