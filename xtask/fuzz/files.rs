//! Any text as a recorded turn, and as an exported session that a turn then goes on with.
#![no_main]

use callspec::prelude::*;
use callspec::record::Recording;
use callspec::testkit::{Replay, ScriptedEngine, Step};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(recording) = serde_json::from_str::<Recording>(text) {
        let _ = Replay::new(&recording);
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let outcome = runtime
        .enable_time()
        .build()
        .unwrap()
        .block_on(import(text));
    assert!(!matches!(outcome, Err(Error::Panicked(_))));
});

async fn import(text: &str) -> Result<()> {
    let store = MemoryStore::new();
    let session = store.import(text).await?;
    let clerk = agent("Clerk").engine(ScriptedEngine::from_fn(|_| Step::text("Done.")));
    let runner = Runner::agent(&clerk.build()?).store(store);
    runner.run(session, "Hi").await.map(drop)
}
