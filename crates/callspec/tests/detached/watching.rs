use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use callspec::error::StoreError;
use callspec::store::IntoStore;
use futures_util::StreamExt;

use super::common::tampered::Tampered;
use super::*;

/// Reconnects at random, to either process, and checks that nothing is missed or doubled.
async fn hop_between(stores: [Arc<dyn SessionStore>; 2], seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let runners = stores.map(|store| Runner::agent(&talker()).store(store));
    let session = seed.to_string();
    let sent = Log::new();
    let turn = runners[0].run(&session, "40").on_event(sent.handler());
    let running = turn.detach().await?;
    let mut seen = Seen::default();
    while !seen.end().starts_with("turn_ended") {
        let watch = runners[random.usize(..2)]
            .watch(&session)
            .after(seen.last_cursor());
        seen.0.extend(
            watch
                .take(random.usize(1..9))
                .try_collect::<Vec<_>>()
                .await?,
        );
        sleep(millis(random.u64(..60))).await;
    }
    running.finish().await?;
    assert_eq!(seen.events().kinds(), sent.kinds(), "seed {seed}");
    assert_eq!(seen.events().text(), words(40));
    assert!(seen.cursors().windows(2).all(|pair| pair[1] == pair[0] + 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_comes_and_goes_gets_every_event_once_and_in_order() -> Result<()> {
    for seed in 0..40 {
        let store = MemoryStore::new().into_store();
        hop_between([store.clone(), store], seed).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_works_on_sqlite_and_on_a_store_with_only_the_required_methods() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let open = async || SqliteStore::open(folder.path().join("chat.db")).await;
    hop_between([open().await?.into_store(), open().await?.into_store()], 1).await?;
    let plain = Tampered::new(async |store, write| store.write(&write).await).into_store();
    hop_between([plain.clone(), plain], 2).await
}

#[tokio::test(start_paused = true)]
async fn a_turn_goes_on_with_nobody_there_and_its_events_go_soon_after_it() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()));
    own.run("s", "30").detach().await?;
    assert!(matches!(
        other.run("s", "1").detach().await,
        Err(Error::SessionBusy)
    ));
    sleep(SECOND * 5).await;
    assert_eq!(stored(&other).await[1], format!("assistant: {}", words(30)));
    let seen = Seen::of(other.watch("s")).await?;
    assert_eq!(seen.events().text(), words(30));

    sleep(SECOND * 60).await;
    let entries = own.session_store().unwrap().read_all("s", "events").await?;
    assert!(entries.iter().all(|entry| !entry.data.contains("w29")));
    let late = Seen::of(other.watch("s").after(seen.cursors()[3])).await?;
    assert!(matches!(late.0[..], [Watched::Gap { cursor, .. }] if cursor == seen.last_cursor()));
    assert_eq!(Seen::of(other.watch("nothing")).await?, Seen::default());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn across_a_pause_nothing_is_shown_twice() -> Result<()> {
    let (clerk, _) = scripted([
        Step::text("One. ").and_call("work", "{}"),
        Step::text("Two."),
    ]);
    let clerk = clerk.to_builder().tool(work().needs_approval()).build()?;
    let [own, other] = two(Runner::agent(&clerk));
    let follower = other.watch("s").follow();
    own.run("s", "Go").detach().await?;
    let mut seen = Seen::of(other.watch("s")).await?;
    assert_eq!(
        (seen.count("paused"), &*seen.end()),
        (1, "turn_ended paused")
    );

    sleep(SECOND * 3600).await;
    let id = other.paused("s").await?.unwrap().waiting.remove(0).id;
    other.resume("s", [Decision::approve(id)]).detach().await?;
    seen.0
        .extend(Seen::of(own.watch("s").after(seen.last_cursor())).await?.0);
    assert_eq!(seen.events().text(), "One. Two.");
    assert_eq!((seen.count("tool_call"), seen.count("tool_result")), (1, 1));
    assert_eq!(Seen::of(own.watch("s")).await?, seen);
    assert_eq!(
        follower.take(seen.0.len()).try_collect::<Vec<_>>().await?,
        seen.0
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_follower_gets_one_turn_after_another() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()));
    let events = Log::new();
    let (mut follower, log) = (other.watch("s").follow(), events.clone());
    tokio::spawn(async move {
        while let Some(Ok(Watched::Event { event, .. })) = follower.next().await {
            log.push(event);
        }
    });
    for count in ["3", "2"] {
        sleep(SECOND).await;
        own.run("s", count).detach().await?.finish().await?;
    }
    eventually(|| events.text() == words(3) + &words(2)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_is_too_far_behind_is_told_and_given_the_transcript() -> Result<()> {
    let runner = flow(&talker(), async |talker, _| {
        talker.call("5").stream().await?;
        for _ in 0..300 {
            Scope::current().emit("noise", "x".repeat(10_000));
            sleep(millis(1)).await;
        }
        talker.call("2").stream().await
    });
    let [own, other] = two(runner);
    let running = own.run("s", "Go").detach().await?;
    let mut slow = own.watch("s");
    slow.next().await.unwrap()?;
    running.finish().await?;
    for watch in [slow, other.watch("s")] {
        let seen = Seen::of(watch).await?;
        let Watched::Gap { transcript, .. } = &seen.0[0] else {
            panic!("there is no gap");
        };
        let earlier = Log::new();
        transcript.iter().for_each(earlier.handler());
        assert_eq!((earlier.text(), seen.events().text()), (words(5), words(2)));
        assert!(seen.cursors().windows(2).all(|pair| pair[1] == pair[0] + 1));
    }
    Ok(())
}

#[test]
fn watchers_learn_within_the_leases_time_that_the_process_has_died() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()).lease_ttl(SECOND * 4));
    let doomed = tokio::runtime::Runtime::new()?;
    doomed.block_on(own.run("s", "5000").id("t").detach())?;
    callspec::block_on(async move {
        let mut watch = other.watch("s");
        let seen = Seen(watch.by_ref().take(20).try_collect().await?);
        doomed.shutdown_background();
        let died = Instant::now();
        let rest = Seen::of(watch).await?;
        assert_eq!(rest.0.last(), Some(&Watched::Lost));
        assert!(died.elapsed() < SECOND * 8);

        other
            .run("s", "2")
            .wait_in_line(SECOND * 20)
            .detach()
            .await?;
        let next = Seen::of(
            other
                .watch("s")
                .after(rest.last_cursor().max(seen.last_cursor())),
        )
        .await?;
        assert_eq!(next.events().text(), words(2));
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn writes_grow_with_time_and_not_with_deltas() -> Result<()> {
    let mut counts = Vec::new();
    for (deltas, pace) in [(200, 10), (2000, 1)] {
        let writes = Arc::new(AtomicUsize::new(0));
        let counter = writes.clone();
        let store = Tampered::new(move |store, write| {
            counter.fetch_add(1, SeqCst);
            async move { store.write(&write).await }
        });
        let (clerk, _) = scripted([Step::text(words(deltas)).paced(millis(pace))]);
        let [own, other] = [(); 2].map(|()| Runner::agent(&clerk).store(store.clone()));
        own.run("s", "Go").detach().await?;
        assert_eq!(
            Seen::of(other.watch("s")).await?.events().text(),
            words(deltas)
        );
        counts.push(writes.load(SeqCst));
    }
    assert!(
        counts[0] < 100 && counts[1] < counts[0] * 5 / 4,
        "{counts:?}"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_for_a_while_costs_no_event() -> Result<()> {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    let store = Tampered::new(async |store, write| match IS_DOWN.load(SeqCst) {
        true => Err(StoreError::transient("down")),
        false => store.write(&write).await,
    });
    let [own, other] = [(); 2].map(|()| Runner::agent(&talker()).store(store.clone()));
    own.run("s", "500").detach().await?;
    let seen = tokio::spawn(Seen::of(other.watch("s")));
    for is_down in [true, false] {
        sleep(SECOND).await;
        IS_DOWN.store(is_down, SeqCst);
    }
    assert_eq!(seen.await.unwrap()?.events().text(), words(500));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_the_owner_may_watch_steer_or_stop() -> Result<()> {
    let runners = two(Runner::agent(&talker()));
    let running = runners[0].run("s", "100").owner("ana").detach().await?;
    for runner in &runners {
        let refusals = [
            Seen::of(runner.watch("s")).await.map(drop),
            Seen::of(runner.watch("s").owner("bo")).await.map(drop),
            runner.steer("s", "Hm").owner("bo").await.map(drop),
            runner.stop("s").owner("bo").await.map(drop),
            runner.stop("s").await.map(drop),
        ];
        assert!(refusals.iter().all(|it| matches!(it, Err(Error::NotOwner))));
    }
    let seen = Seen::of(runners[1].watch("s").owner("ana")).await?;
    assert_eq!(seen.events().text(), running.finish().await?.output);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_fails_ends_its_watchers_and_a_rewind_takes_its_events() -> Result<()> {
    let [own, other] = two(Runner::agent(&echo().0));
    own.run("s", "fail").detach().await?;
    assert_eq!(Seen::of(other.watch("s")).await?.end(), "turn_ended failed");
    assert!(stored(&own).await.is_empty());
    own.run("s", "secret")
        .id("t")
        .detach()
        .await?
        .finish()
        .await?;
    assert_eq!(
        other
            .run("s", "secret")
            .id("t")
            .detach()
            .await?
            .finish()
            .await?
            .output,
        "re secret"
    );
    other.rewind_before("s", "t").await?;
    assert_eq!(Seen::of(own.watch("s")).await?, Seen::default());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watch_ends_with_its_turn_though_the_next_follows_at_once() -> Result<()> {
    let [own, other] = two(Runner::agent(&talker()));
    own.run("s", "20").detach().await?;
    tokio::spawn(own.run("s", "500").wait_in_line(SECOND).detach());
    let seen = Seen::of(other.watch("s")).await?;
    assert_eq!(
        (seen.count("turn_ended ok"), &*seen.end()),
        (1, "turn_ended ok")
    );
    assert!(!seen.events().text().contains("w20"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn any_process_can_tell_whether_a_turn_is_watched() -> Result<()> {
    let runners = two(Runner::agent(&talker()));
    runners[0].run("s", "5000").detach().await?;
    for runner in &runners {
        let mut watch = runner.watch("s");
        watch.next().await;
        sleep(SECOND * 2).await;
        assert!(runners[1].is_watched("s").await?);
        drop(watch);
        sleep(millis(200)).await;
        assert!(!runners[1].is_watched("s").await?);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_returns_during_the_next_turn_gets_the_end_of_its_own() -> Result<()> {
    for watching in 0..2 {
        let runners = two(Runner::agent(&talker()));
        runners[0].run("s", "20").detach().await?;
        let whole = Seen::of(runners[0].watch("s")).await?;
        runners[0].run("s", "500").detach().await?;
        let again = runners[watching].watch("s").after(whole.cursors()[9]);
        assert!(Seen::of(again).await?.0.starts_with(&whole.0[10..]));
    }
    Ok(())
}
