use std::sync::Arc;

use anyhow::Result;
use callspec::prelude::*;
use callspec::store::IntoStore;
use tempfile::TempDir;
use xtask::services::Postgres;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Sqlite,
    Postgres,
}

/// A throwaway database.
pub(crate) enum Database {
    Sqlite(TempDir),
    Postgres(Box<Postgres>),
}

impl Database {
    pub(crate) fn create(kind: Kind) -> Result<Self> {
        Ok(match kind {
            Kind::Sqlite => Self::Sqlite(TempDir::new()?),
            Kind::Postgres => Self::Postgres(Box::new(Postgres::start()?)),
        })
    }

    pub(crate) fn location(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("sessions.db").display().to_string(),
            Self::Postgres(postgres) => postgres.service.url.clone(),
        }
    }
}

pub(crate) async fn open(location: &str) -> callspec::Result<Arc<dyn SessionStore>> {
    Ok(match location.starts_with("postgres:") {
        true => PostgresStore::connect(location).await?.into_store(),
        false => SqliteStore::open(location).await?.into_store(),
    })
}
