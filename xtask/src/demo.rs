use std::process::ExitCode;

use anyhow::Result;
use xtask::programs::build_chat_page;
use xtask::services::Temporal;
use xtask::{cargo, model, root};

/// Each key variable, with a small model of its provider.
const PROVIDERS: [(&str, &str); 9] = [
    ("OPENAI_API_KEY", "gpt-6-luna"),
    ("ANTHROPIC_API_KEY", "claude-haiku-4-5"),
    ("GOOGLE_API_KEY", "gemini-3.5-flash-lite"),
    ("GEMINI_API_KEY", "gemini-3.5-flash-lite"),
    ("GROQ_API_KEY", "groq/openai/gpt-oss-20b"),
    ("DEEPSEEK_API_KEY", "deepseek-flash"),
    ("XAI_API_KEY", "grok-4.3"),
    ("MISTRAL_API_KEY", "mistral-small-latest"),
    ("OPENROUTER_API_KEY", "openrouter/openai/gpt-6.2-sol"),
];

pub(crate) fn run(message: Option<String>, web: bool) -> Result<ExitCode> {
    let has_key = |variable| std::env::var(variable).is_ok_and(|key| !key.trim().is_empty());
    let mut demo = cargo(&format!(
        "run --quiet --package callspec-examples --example {} --",
        if web { "ui_server" } else { "demo" }
    ));
    if web {
        demo.args(["--record", "--page"])
            .arg(build_chat_page()?.join("dist"));
    }
    let mut _server = None;
    match PROVIDERS
        .iter()
        .find(|(variable, _)| has_key(variable))
        .ok_or_else(|| model::start(8192))
    {
        Ok((variable, model)) => {
            println!("Using {model}, since {variable} is set.");
            demo.args(["--model", model]);
        }
        Err(Ok(server)) => {
            println!(
                "No provider key is set, so this runs on SmolLM2-360M, a very small local model."
            );
            demo.args(["--model", "llama.cpp/local"])
                .env("LLAMA_CPP_BASE_URL", &server.url);
            _server = Some(server);
        }
        Err(Err(why)) => {
            println!(
                "This runs on a script, not a model. For a real one set OPENAI_API_KEY, ANTHROPIC_API_KEY or \
                 GEMINI_API_KEY, or fix this: {why:#}"
            );
            demo.arg("--scripted");
        }
    }
    eprintln!("Building the demo; the first time takes a few minutes…");
    demo.arg("--db").arg(root().join("demo.db"));
    crate::status(demo.arg("--").args(message))
}

pub(crate) fn run_batch(arguments: &[String]) -> Result<ExitCode> {
    eprintln!("Building the example; the first time takes a few minutes…");
    let temporal = Temporal::start()?;
    let folder = tempfile::tempdir()?;
    let mut batch = cargo("run --quiet --package callspec-batch-example --");
    batch.args(["--temporal", &temporal.service.url]);
    batch.arg("--db").arg(folder.path().join("batch.db"));
    crate::status(batch.args(arguments))
}

pub(crate) fn run_research(arguments: &[String]) -> Result<ExitCode> {
    let page = build_chat_page()?.join("dist");
    let mut research = cargo("run --quiet --package callspec-examples --example research --");
    crate::status(research.arg("--page").arg(page).args(arguments))
}
