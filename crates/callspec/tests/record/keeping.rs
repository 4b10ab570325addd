//! How records are stored, and when they go.

use callspec::error::StoreError;
use callspec::record::remove_expired;
use callspec::store::Change;

use super::common::database::every_store;
use super::common::tampered::Tampered;
use super::*;

/// Read a page.
#[tool]
async fn read(page: usize) -> String {
    format!("page {page} ").repeat(200)
}

/// The size of the record of `turns` turns with `rounds` rounds of tools each.
async fn bytes_on_record(turns: usize, rounds: usize) -> Result<usize> {
    let engine = ScriptedEngine::from_fn(move |sent| {
        let page = sent.history.len() / 2;
        match page % (rounds + 1) == rounds {
            true => Step::text("Done."),
            false => Step::call("read", json!({ "page": page })),
        }
    });
    let reader = agent("Reader")
        .engine(engine)
        .instructions("Read on. ".repeat(2000))
        .tool(read().read_only());
    let runner = Runner::agent(&reader.compaction(Compaction::off()).build()?)
        .max_turns(1000)
        .observer(Recorder::new());
    for _ in 0..turns {
        runner.run("s", "Go").await?;
        runner.flush().await;
    }
    let last = details_of(&runner, SpanKind::Request).await?.pop().unwrap();
    let whole = stored(&runner).await;
    assert_eq!(transcript(&last.history.unwrap()), whole[..whole.len() - 1]);
    Ok(stored_text(&runner).await?.len())
}

#[tokio::test]
async fn a_record_grows_with_what_is_new() -> Result<()> {
    for [few, many] in [[(1, 10), (1, 100)], [(5, 1), (50, 1)]] {
        let small = bytes_on_record(few.0, few.1).await?;
        let large = bytes_on_record(many.0, many.1).await?;
        assert!(large < 10 * small, "{small} and {large}");
        // Each page has about 1,600 bytes.
        assert!(large < 20_000 + many.0 * (4000 + many.1 * 4500), "{large}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_store_that_refuses_or_hangs_on_records_fails_no_turn() -> Result<()> {
    for hangs in [false, true] {
        let store = Tampered::new(move |store, write| async move {
            let is_record = |change: &Change| matches!(change, Change::Put { log, .. } if log.starts_with("record."));
            match write.changes.iter().any(is_record) {
                true if hangs => std::future::pending().await,
                true => Err(StoreError::permanent("the disk is full")),
                false => store.write(&write).await,
            }
        });
        let runner = Runner::agent(&echo().0)
            .store(store)
            .observer(Recorder::new());
        let began = tokio::time::Instant::now();
        assert_eq!(runner.run("s", "Hi").await?.output, "re Hi");
        assert!(began.elapsed() < 2 * SECOND);
        runner.flush().await;
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_that_panics_fails_no_turn_and_lets_nothing_through() -> Result<()> {
    let runner =
        Runner::agent(&echo().0).observer(Recorder::new().redact(|_| panic!("on purpose")));
    assert_eq!(runner.run("s", "Hi").await?.output, "re Hi");
    assert_eq!(stored_text(&runner).await?, "");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_goes_with_its_session_whenever_that_is_deleted() -> Result<()> {
    for moment in [1, 400, 900, 5000] {
        let (slow, _) = scripted([Step::text("Done.").after(SECOND)]);
        let store = MemoryStore::new();
        let runner = Runner::agent(&slow)
            .store(store.clone())
            .observer(Recorder::new());
        let delete = async {
            tokio::time::sleep(millis(moment)).await;
            store.delete("s").await
        };
        assert!(tokio::join!(runner.run("s", "Hi").into_future(), delete).1?);
        runner.flush().await;
        assert_eq!(
            (store.session("s").await?, store.logs("s").await?),
            (None, Vec::new())
        );
    }
    Ok(())
}

#[tokio::test]
async fn what_has_expired_goes_and_what_it_shared_stays() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for store in every_store(&folder).await? {
        let plain = flow(&echo().0, async |echo, message| {
            phase("Think", echo.call(format!("scratch on {}", message.len()))).await?;
            echo.call(message).await
        });
        let plain = plain.store(store.clone());
        let lasting = plain.clone().observer(Recorder::new());
        let brief = plain.observer(Recorder::new().retention(millis(0)));
        brief.run("s", "word ".repeat(200)).await?;
        lasting.run("s", "More").await?;
        brief.flush().await;
        lasting.flush().await;

        let used_at = store.session("s").await?.unwrap().updated_at;
        remove_expired(&*store).await?;
        assert_eq!(store.session("s").await?.unwrap().updated_at, used_at);
        assert_eq!(records(&lasting).turns().await?.len(), 1);
        assert!(!stored_text(&lasting).await?.contains("scratch on 1000"));
        let last = details_of(&lasting, SpanKind::Request)
            .await?
            .pop()
            .unwrap();
        assert_eq!(
            transcript(&last.history.unwrap()),
            stored(&lasting).await[..3]
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_recorder_removes_it_with_nobody_asking() -> Result<()> {
    let runner = Runner::agent(&echo().0).observer(Recorder::new().retention(millis(0)));
    runner.run("s", "Hi").await?;
    assert_ne!(stored_text(&runner).await?, "");
    tokio::time::sleep(2 * SECOND).await;
    assert_eq!(stored_text(&runner).await?, "");
    assert_eq!(stored(&runner).await.len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_detached_turn_that_is_steered_and_stopped_is_recorded() -> Result<()> {
    let (clerk, _) = scripted([
        Step::text("One.").after(2 * SECOND),
        Step::text("so far").then_hang(),
    ]);
    let runner = Runner::agent(&clerk).observer(Recorder::new());
    runner.run("s", "Go").detach().await?;
    tokio::time::sleep(SECOND).await;
    runner.steer("s", "More").await?;
    tokio::time::sleep(3 * SECOND).await;
    runner.stop("s").await?;
    runner.shutdown(SECOND).await;
    assert_eq!(newest(&runner).await?.outcome, Some(Outcome::Stopped));
    assert_eq!(details_of(&runner, SpanKind::Request).await?.len(), 2);
    assert_eq!(stored(&runner).await.last().unwrap(), "assistant: so far");
    Ok(())
}

#[tokio::test]
async fn a_new_sessions_record_survives_a_first_write_that_fails() -> Result<()> {
    let writes = Log::new();
    let store = Tampered::new(move |store, write| {
        writes.push(());
        let is_first = writes.all().len() == 1;
        async move {
            if is_first {
                return Err(StoreError::transient("the connection broke"));
            }
            store.write(&write).await
        }
    });
    let (clerk, _) = scripted([Step::fail("overloaded")]);
    let runner = Runner::agent(&clerk).store(store).observer(Recorder::new());
    refusal(runner.run("s", "Hi").await, "overloaded");
    runner.flush().await;
    assert!(matches!(
        newest(&runner).await?.outcome,
        Some(Outcome::Failed(_))
    ));
    Ok(())
}

#[tokio::test]
async fn a_session_that_cannot_be_swept_holds_up_no_other() -> Result<()> {
    let store = Tampered::new(async |store, write| {
        if write.is_cleanup() && write.session == "a" {
            return Err(StoreError::permanent("a bad page"));
        }
        store.write(&write).await
    });
    let runner = Runner::agent(&echo().0).store(store.clone());
    let recorded = runner
        .clone()
        .observer(Recorder::new().retention(millis(0)));
    for session in ["a", "s"] {
        recorded.run(session, "Hi").await?;
    }
    recorded.flush().await;
    refusal(remove_expired(&store).await, "a bad page");
    assert_eq!(stored_text(&runner).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_turn_whose_start_has_expired_is_not_exported() -> Result<()> {
    let (clerk, _) = scripted([
        Step::call("refund", json!({ "euros": 5 })),
        Step::text("Paid."),
    ]);
    let runner = Runner::agent(&clerk.to_builder().tool(refund().needs_approval()).build()?);
    let brief = runner
        .clone()
        .observer(Recorder::new().retention(millis(0)));
    brief.run("s", "Pay.").or_pause().await?;
    let lasting = runner.observer(Recorder::new());
    let approval = Decision::approve(first_waiting(&lasting).await?);
    lasting.resume("s", [approval]).await?;
    lasting.flush().await;
    refusal(export(&lasting).await, "has expired");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_session_with_many_records_is_exported_while_a_turn_writes() -> Result<()> {
    let store =
        Tampered::new(async |store, write| store.write(&write).await).slow_reads(|| millis(5));
    let runner = Runner::agent(&echo().0)
        .store(store.clone())
        .observer(Recorder::new());
    for _ in 0..200 {
        runner.run("s", "Hi").await?;
    }
    let writing = async {
        loop {
            tokio::time::sleep(millis(500)).await;
            store
                .write(&callspec::store::Write::new("s", Vec::new()))
                .await?;
        }
    };
    let exported = tokio::select! {
        failed = writing => return failed,
        exported = store.export("s") => exported?,
    };
    assert_eq!(exported.unwrap().matches("record.spans.").count(), 200);
    Ok(())
}
