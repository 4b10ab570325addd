//! A server in a child process. rmcp skips a line that it cannot read, which would leave that call
//! to time out, so each such reply is turned into an error on the way.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rmcp::model::{ErrorCode, ServerJsonRpcMessage};
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::io::{
    AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// How long a child has to exit by itself once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn transport(command: &mut Command) -> io::Result<(DuplexStream, ChildStdin)> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    tokio::spawn(async move {
        let (mut hang_up, lines) = tokio::io::split(ours);
        tokio::select! {
            _ = relay(stdout, lines) => {}
            _ = hang_up.read_u8() => {}
        }
        drop(hang_up);
        tokio::time::timeout(EXIT_TIMEOUT, child.wait()).await
    });
    Ok((theirs, stdin))
}

/// A line that is too long goes on in pieces, for rmcp to refuse.
async fn relay(from: ChildStdout, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut from = BufReader::new(from);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut from).take(DEFAULT_MAX_LINE_LENGTH as u64);
        if limited.read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        to.write_all(&error_reply_for(&line).unwrap_or(line))
            .await?;
    }
}

/// The error reply that stands in for `line`, if that is a reply which rmcp cannot read.
fn error_reply_for(line: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Envelope {
        id: Value,
        #[serde(rename = "result", alias = "error")]
        _outcome: IgnoredAny,
    }
    let mistake = serde_json::from_slice::<ServerJsonRpcMessage>(line).err()?;
    let Envelope { id, .. } = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
    let message = format!("its reply cannot be read: {mistake}");
    let error = json!({ "code": ErrorCode::PARSE_ERROR, "message": message });
    let reply = json!({ "jsonrpc": "2.0", "id": id, "error": error });
    Some(format!("{reply}\n").into_bytes())
}
