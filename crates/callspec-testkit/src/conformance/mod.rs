//! Checks a [`SessionStore`] against its contract, races included.

mod leases;
mod logs;
mod races;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use callspec_core::BoxFuture;
use callspec_core::error::BoxError;
use callspec_core::store::{
    Change, IntoStore, Lease, SessionStore, SessionStoreExt, Uuid, Version, Write,
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
const LONG: Duration = Duration::from_secs(600);
const BRIEF: Duration = Duration::from_millis(20);

type Checked = Result<(), BoxError>;
type Check = (&'static str, fn(Pair) -> BoxFuture<'static, Checked>);

/// Runs the whole suite through two handles to one store, as two processes would have.
///
/// The store must hold nothing of value: the suite prunes it. The clock must not be paused.
///
/// # Panics
/// If any check fails, naming each.
pub async fn check_store(first: impl IntoStore, second: impl IntoStore) {
    let failures = store_failures(first, second).await;
    assert!(
        failures.is_empty(),
        "the store breaks its contract:\n{}",
        failures.join("\n")
    );
}

/// As [`check_store`], but gives a line for each check that failed.
pub async fn store_failures(first: impl IntoStore, second: impl IntoStore) -> Vec<String> {
    let a = first.into_store();
    let b = second.into_store();
    let checks = [
        leases::CHECKS,
        logs::CHECKS,
        races::CHECKS,
        sessions::CHECKS,
    ]
    .concat();
    let mut failures = Vec::new();
    for (name, check) in checks {
        let pair = Pair {
            a: a.clone(),
            b: b.clone(),
            id: format!("{name}-{}", Uuid::new_v4()),
        };
        let outcome = tokio::time::timeout(CHECK_TIMEOUT, check(pair))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if let Err(why) = outcome {
            failures.push(format!("{name}: {why}"));
        }
    }
    failures
}

/// The two handles, and a session id of the check's own.
#[derive(Clone)]
struct Pair {
    a: Arc<dyn SessionStore>,
    b: Arc<dyn SessionStore>,
    id: String,
}

impl Pair {
    fn lease(&self, ttl: Duration) -> Lease {
        Lease {
            session: self.id.clone(),
            token: Uuid::new_v4(),
            ttl,
        }
    }

    /// A write that appends `key` to the log `log`.
    fn put(&self, key: &str) -> Write {
        Write::new(
            &self.id,
            vec![Change::put("log", key, format!("data of {key}"))],
        )
    }

    fn fenced(&self, key: &str, lease: &Lease, release: bool) -> Write {
        Write {
            lease: Some(lease.token),
            release,
            ..self.put(key)
        }
    }

    fn child(&self, suffix: &str) -> Self {
        Self {
            id: format!("{}{suffix}", self.id),
            ..self.clone()
        }
    }

    /// The keys of `log`, read through the second handle.
    async fn keys(&self, log: &str) -> callspec_core::Result<Vec<String>> {
        let entries = self.b.read_all(&self.id, log).await?;
        Ok(entries.into_iter().map(|entry| entry.key).collect())
    }

    async fn version(&self) -> callspec_core::Result<Option<Version>> {
        let session = self.b.session(&self.id).await?;
        Ok(session.map(|session| session.version))
    }
}

async fn outlast_brief() {
    tokio::time::sleep(BRIEF * 4).await;
}

macro_rules! checks {
    ($($check:ident),+ $(,)?) => {
        pub(super) const CHECKS: &[super::Check] = &[
            $((stringify!($check), |pair| Box::pin($check(pair)))),+
        ];
    };
}

/// As `assert_eq!`, or with `is` as `assert_matches!`, but returns the failure from the check.
macro_rules! want {
    ($actual:expr, is $pattern:pat) => {
        match $actual {
            $pattern => {}
            other => {
                return Err(format!(
                    "`{}` gave {other:?}, not {}",
                    stringify!($actual),
                    stringify!($pattern)
                )
                .into())
            }
        }
    };
    ($actual:expr, $expected:expr) => {{
        let actual = $actual;
        let expected = $expected;
        if actual != expected {
            return Err(format!(
                "`{}` gave {:.300}, not {:.300}",
                stringify!($actual),
                format!("{actual:?}"),
                format!("{expected:?}")
            )
            .into());
        }
    }};
}

use {checks, want};
