//! The plane's tables. Both databases run the same SQL, but for their clocks and their locks.

mod executions;
mod instances;
mod migrate;
mod writer;

use std::time::Duration;

use callspec_http_server::Refusal;
use callspec_util::ConfigError;
use http::StatusCode;
pub(crate) use instances::InstanceRow;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::MigrateError;
use sqlx::postgres::PgListener;
use sqlx::{AnyPool, AssertSqlSafe, ConnectOptions, Connection, query, raw_sql};

use crate::{Answer, micros};

/// Where planes announce the ids of executions that have ended.
const CHANNEL: &str = "callspec_mesh";
const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; \
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";

pub(crate) struct Database {
    pool: AnyPool,
    postgres_url: Option<String>,
    writer: writer::Writer,
}

impl Database {
    pub(crate) async fn open(location: &str) -> Result<Self, ConfigError> {
        sqlx::any::install_default_drivers();
        let is_postgres = ["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| location.starts_with(scheme));
        let postgres_url = is_postgres.then(|| location.to_owned());
        let is_sqlite = !is_postgres;
        // A URL may hold a password, so errors name only a plain path.
        let name = if is_sqlite && !location.contains('@') {
            location
        } else {
            "the database"
        };
        let unusable =
            |why: &dyn std::fmt::Display| ConfigError::new(format!("{name} cannot be used: {why}"));
        let url = match &postgres_url {
            Some(url) => callspec_util::setting::postgres_url(url),
            None => {
                let path = std::path::absolute(location.trim_start_matches("sqlite://"))
                    .map_err(|why| unusable(&why))?;
                let encoded = String::from_iter(form_urlencoded::byte_serialize(
                    path.as_os_str().as_encoded_bytes(),
                ));
                format!("sqlite:{}?mode=rwc", encoded.replace('+', "%20"))
            }
        };
        let options = url
            .parse::<AnyConnectOptions>()
            .map_err(|_| unusable(&"its URL is malformed"))?
            .disable_statement_logging();
        // A pool would retry a dead server until its timeout, and then report only that.
        let probe = options.connect().await.map_err(|why| unusable(&why))?;
        probe.close().await.map_err(|why| unusable(&why))?;
        let settings = if is_sqlite { SQLITE_SETTINGS } else { "SELECT" };
        let pool = AnyPoolOptions::new()
            .acquire_timeout(Duration::from_secs(10))
            .after_connect(move |db, _| {
                Box::pin(async move { raw_sql(settings).execute(db).await.map(drop) })
            });
        let database = Self {
            pool: pool.connect_lazy_with(options),
            postgres_url,
            writer: Default::default(),
        };
        match database.migrate().await {
            Ok(()) => Ok(database),
            Err(MigrateError::VersionMissing(found)) => Err(unusable(&format_args!(
                "it has schema version {found}: upgrade callspec-control"
            ))),
            Err(why) => Err(unusable(&why)),
        }
    }

    async fn begin(&self) -> sqlx::Result<sqlx::Transaction<'static, sqlx::Any>> {
        let begin = match self.postgres_url {
            Some(_) => "BEGIN",
            None => "BEGIN IMMEDIATE",
        };
        self.pool.begin_with(begin).await
    }

    /// `statement` with `NOW` as the database's clock, on which all planes agree.
    fn clocked(&self, statement: &str) -> AssertSqlSafe<String> {
        let clock = match self.postgres_url {
            Some(_) => "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
            None => "CAST(unixepoch('subsec') * 1000000 AS BIGINT)",
        };
        AssertSqlSafe(statement.replace("NOW", clock))
    }

    /// Says that the plane is alive, and will be taken for dead if it does not say so again within
    /// `ttl`.
    pub(crate) async fn renew_plane(&self, id: &str, ttl: Duration) -> Answer<()> {
        let renew = "INSERT INTO callspec_mesh_planes VALUES ($1, NOW + $2) \
                     ON CONFLICT (id) DO UPDATE SET expires_at = NOW + $2";
        query(self.clocked(renew))
            .bind(id)
            .bind(micros(ttl))
            .execute(&self.pool)
            .await
            .map(drop)
            .map_err(unavailable)
    }

    pub(crate) async fn retire(&self, plane: &str) -> Answer<()> {
        self.settled().await?;
        self.renew_plane(plane, Duration::ZERO).await
    }

    /// `None` on SQLite, which has no other planes to hear.
    pub(crate) async fn listen(&self) -> Answer<Option<PgListener>> {
        let Some(url) = &self.postgres_url else {
            return Ok(None);
        };
        let mut listener = PgListener::connect(url).await.map_err(unavailable)?;
        listener.listen(CHANNEL).await.map_err(unavailable)?;
        Ok(Some(listener))
    }
}

fn unavailable(error: sqlx::Error) -> Refusal {
    tracing::error!(%error, "the database failed");
    Refusal::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "the control plane's database is unavailable",
    )
    .category("internal_error")
}
