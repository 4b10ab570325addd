//! Serves the inspector for one store until it is told to stop.

use std::process::ExitCode;
use std::sync::Arc;

use callspec_core::store::{IntoStore, SessionStore};
use callspec_core::{Error, Result};
use callspec_inspect::Inspector;
use callspec_store_postgres::PostgresStore;
use callspec_store_sqlite::SqliteStore;
use callspec_util::setting::tidy;
use clap::Parser;
use tokio::net::TcpListener;

#[derive(Parser)]
#[command(
    name = "callspec-inspect",
    version,
    about = "Shows what the turns in a callspec store did. It only reads."
)]
struct Options {
    /// An SQLite file, or a Postgres URL
    #[arg(value_name = "PATH_OR_URL")]
    store: String,
    /// Where to listen. Any address but loopback needs a key
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8070")]
    listen: String,
    /// The key that the page asks for
    #[arg(long, env = "CALLSPEC_INSPECT_KEY", hide_env_values = true)]
    key: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match serve(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(options: Options) -> Result<()> {
    let store = open(tidy(&options.store)).await?;
    let listen = tidy(&options.listen);
    let listener = TcpListener::bind(listen).await;
    let listener =
        listener.map_err(|why| Error::Config(format!("cannot listen on {listen}: {why}")))?;
    let address = listener.local_addr()?;
    let inspector = match &options.key {
        Some(key) => Inspector::new(store, key)?,
        None if address.ip().is_loopback() => Inspector::local(store),
        None => {
            return Err(Error::Config(format!(
                "{listen} is not loopback, so it needs --key"
            )));
        }
    };
    println!("The inspector is at http://{address}/");
    inspector
        .serve_on(listener, callspec_http_server::termination())
        .await
}

async fn open(location: &str) -> Result<Arc<dyn SessionStore>> {
    Ok(match location.split_once("://") {
        Some(("sqlite", path)) => SqliteStore::open_read_only(path).await?.into_store(),
        Some(_) => PostgresStore::connect_read_only(location)
            .await?
            .into_store(),
        None => SqliteStore::open_read_only(location).await?.into_store(),
    })
}
