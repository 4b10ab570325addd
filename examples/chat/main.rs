//! One agent with one tool. The answer goes to stdout, and all else to stderr.

use std::io::BufRead;
use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::terminal::{print, print_activity, until_interrupted};
use callspec_examples::{ModelOptions, open_store};
use clap::Parser;
use tokio::sync::mpsc;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    /// An SQLite path or a Postgres URL; without it nothing outlasts the program
    #[arg(long, value_name = "PATH_OR_URL")]
    db: Option<String>,
    /// The session's id
    #[arg(long, default_value = "chat")]
    session: String,
    /// Print each answer when it is complete
    #[arg(long)]
    no_stream: bool,
    /// Without one, messages are read from stdin, one to a line
    message: Option<String>,
}

/// Add two integers and return the sum.
#[tool]
async fn add(a: i64, b: i64) -> Result<i64, ToolError> {
    a.checked_add(b)
        .ok_or_else(|| ToolError::for_model("The sum is too large."))
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(chat(Options::parse())).await
}

async fn chat(options: Options) -> Result<()> {
    let assistant = options
        .model
        .agent("Assistant")
        .instructions("You are a helpful assistant.")
        .tool(add().read_only())
        .build()?;
    let runner = Runner::agent(&assistant)
        .store(open_store(options.db.as_deref()).await?)
        .on_event(show);
    if let Some(message) = &options.message {
        return answer(&runner, &options, message).await;
    }
    let mut lines = stdin_lines();
    let mut failures = 0;
    loop {
        eprint!("> ");
        let line = tokio::select! {
            line = lines.recv() => line,
            _ = tokio::signal::ctrl_c() => None,
        };
        match line
            .as_deref()
            .map(|line| line.trim_start_matches('\u{feff}').trim())
        {
            None if failures == 0 => return Ok(()),
            None => {
                return Err(Error::other(format!(
                    "{failures} of the messages got no answer"
                )));
            }
            Some("") => {}
            Some(message) => {
                if let Err(error) = answer(&runner, &options, message).await {
                    eprintln!("error: {error}");
                    failures += 1;
                }
            }
        }
    }
}

async fn answer(runner: &Runner, options: &Options, message: &str) -> Result<()> {
    let turn = runner.run(&options.session, message);
    let reply = until_interrupted(
        runner,
        if options.no_stream {
            turn
        } else {
            turn.stream()
        },
    )
    .await?;
    print(&format!(
        "{}\n",
        if options.no_stream { &reply.output } else { "" }
    ));
    Ok(())
}

fn show(event: &Event) {
    match &event.kind {
        EventKind::TextDelta { text, .. } => print(text),
        _ => print_activity(event),
    }
}

/// On a thread of its own, since a read from stdin cannot be cancelled.
fn stdin_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut lines = std::io::stdin()
            .lock()
            .split(b'\n')
            .map_while(std::result::Result::ok);
        lines.try_for_each(|line| sender.blocking_send(String::from_utf8_lossy(&line).into_owned()))
    });
    lines
}
