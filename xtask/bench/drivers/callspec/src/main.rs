//! What the build's cost is measured on: the facade with one engine and the memory store, using the
//! driver's tools, a runner and a stream. `bench-callspec BASE_URL MESSAGE`.

#[path = "../../contract.rs"]
mod contract;
#[path = "../../../../../examples/bench_driver/tools.rs"]
mod tools;

use callspec::prelude::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = |at| std::env::args().nth(at).unwrap_or_default();
    let shop = agent("Shop")
        .model("bench")
        .base_url(argument(1))
        .tools(tools::all())
        .build()?;
    let mut events = Runner::agent(&shop).run("session", argument(2)).events();
    while let Some(event) = events.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            print!("{text}");
        }
    }
    events.finish().await.map(drop)
}
