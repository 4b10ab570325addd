//! What the examples share: their command-line options, their terminal output and the demo's flow.

pub mod assistant;
pub mod refunds;
pub mod terminal;

use std::process::ExitCode;
use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::IntoStore;

/// Which model the agents use.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ModelOptions {
    /// The model's name, or provider/model
    #[arg(long)]
    pub model: Option<String>,
    /// openai, openai-chat, anthropic, gemini, ollama, llama.cpp and so on
    #[arg(long)]
    pub provider: Option<String>,
    /// The server's address
    #[arg(long)]
    pub base_url: Option<String>,
    /// The key for --base-url, which is sent none of the providers' own
    #[arg(long, env = "CALLSPEC_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
}

impl ModelOptions {
    /// Starts an agent on the chosen model.
    pub fn agent(&self, name: &str) -> AgentBuilder {
        let builder = self.model.iter().fold(agent(name), AgentBuilder::model);
        let builder = self.provider.iter().fold(builder, AgentBuilder::provider);
        let builder = self.base_url.iter().fold(builder, AgentBuilder::base_url);
        self.api_key.iter().fold(builder, AgentBuilder::api_key)
    }
}

/// The store at a Postgres URL or an SQLite path, or with neither, in memory.
///
/// # Errors
/// If it cannot be opened.
pub async fn open_store(location: Option<&str>) -> Result<Arc<dyn SessionStore>> {
    Ok(match location.map(str::trim) {
        None => MemoryStore::new().into_store(),
        Some(url) if url.starts_with("postgres:") || url.starts_with("postgresql:") => {
            PostgresStore::connect(url).await?.into_store()
        }
        Some(url) => SqliteStore::open(
            url.trim_start_matches("sqlite://")
                .trim_start_matches("sqlite:"),
        )
        .await?
        .into_store(),
    })
}

/// Runs an example with logs as `RUST_LOG` asks, and turns its error into one line and an exit
/// status.
pub async fn run(example: impl Future<Output = Result<()>>) -> ExitCode {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();
    example.await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
