//! Running a turn in a terminal.

use std::io::Write;

use callspec::Turn;
use callspec::prelude::*;

/// Runs `turn` until it ends or Ctrl-C drops it, which rolls it back.
///
/// # Errors
/// The turn's, or one that says it was cancelled.
pub async fn until_interrupted(runner: &Runner, turn: Turn) -> Result<Reply> {
    tokio::select! {
        reply = turn.into_future() => return reply,
        _ = tokio::signal::ctrl_c() => {}
    }
    runner.flush().await;
    Err(Error::other("cancelled; nothing of this turn was saved"))
}

/// Prints at once, without the control characters that would let a model drive the terminal.
pub fn print(text: &str) {
    let mut stdout = std::io::stdout();
    let text = text.replace(|c: char| c.is_control() && !c.is_whitespace(), "");
    // A reader that has gone away is no reason to lose the turn.
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

/// One line on what a tool or handoff did, if the event is one of those.
pub fn activity(event: &Event) -> Option<String> {
    let line = match &event.kind {
        EventKind::ToolCall {
            name, arguments, ..
        } => format!("[{name} {arguments}]"),
        EventKind::ToolResult { name, text, .. } => format!("[{name} -> {text}]"),
        EventKind::Handoff { from, to, .. } => format!("[{from} hands off to {to}]"),
        _ => return None,
    };
    Some(line.replace(char::is_control, " "))
}

/// An event handler that prints [`activity`] on stderr.
pub fn print_activity(event: &Event) {
    activity(event)
        .into_iter()
        .for_each(|line| eprintln!("{line}"));
}
