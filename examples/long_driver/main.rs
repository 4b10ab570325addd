//! callspec under the contract of the benchmark for long work: `long_driver BASE_URL` runs each line
//! of its input as one turn of one conversation.

use callspec::prelude::*;

/// Read a file.
#[tool]
async fn read(key: String, size: usize) -> String {
    format!("FACT-{key} {}", "lorem ipsum ".repeat(size / 12))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Some(base_url) = std::env::args().nth(1) else {
        anyhow::bail!("usage: long_driver BASE_URL");
    };
    let reader = agent("Reader")
        .model("stand-in")
        .base_url(base_url)
        .tool(read().read_only());
    let runner = Runner::agent(&reader.build()?).max_turns(1000);
    for message in std::io::stdin().lines() {
        runner.run("long", message?).await?;
    }
    Ok(())
}
