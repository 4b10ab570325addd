//! A server that is told to end.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::client::*;
use crate::common::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_loses_nothing_that_was_shown() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|sent| {
        Step::text("word ".repeat(sent.prompt().parse().unwrap())).paced(millis(10))
    });
    let talker = agent("Talker").engine(engine.clone()).build()?;
    let folder = tempfile::tempdir()?;
    let process = async || {
        let store = SqliteStore::open(folder.path().join("chat.db")).await?;
        Ok::<_, Error>(backend(&Runner::agent(&talker).store(store)))
    };
    let (signal, signalled) = oneshot::channel::<()>();
    let old = process()
        .await?
        .shutdown_grace(SECOND)
        .shutdown_on(async { drop(signalled.await) });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/chat", listener.local_addr()?);
    let serving = tokio::spawn(old.serve_on(listener));

    let chats = join_all((0..50).map(async |number| {
        let mut page = Page::at(url.clone());
        let length = if number % 2 == 0 { "30" } else { "9000" };
        page.stream_until("threads.create", json!({ "input": input(length) }), |_| {
            false
        })
        .await;
        page
    }));
    let restart = async {
        eventually(|| engine.sent().len() == 50).await;
        drop(signal);
        serving.await.unwrap()
    };
    let (pages, served) = tokio::join!(chats, restart);
    served?;

    let new = Page::open(process().await?).await;
    for mut page in pages {
        let shown = page.lines();
        assert!(shown[1].starts_with("assistant: word"), "{shown:?}");
        page.url.clone_from(&new.url);
        assert_eq!(page.reload().await.lines(), shown);
        assert_eq!(page.say("1").await.lines().len(), 4);
    }
    Ok(())
}
