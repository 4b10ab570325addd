//! A reply that is read through `Deltas::read_reply` is polled by itself, and nobody can tell.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callspec::engine::{Completion, Engine, Request};
use callspec::prelude::*;
use callspec::{BoxFuture, join};
use tokio::time::{sleep, timeout};

use crate::common::*;

/// Says its prompt back, a word every 10 ms. It panics at the word `panic`.
#[derive(Clone, Default)]
struct Parrot {
    /// Each reader holds a clone.
    readers: Arc<()>,
}

impl Engine for Parrot {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        let prompt = request.history().last().unwrap().text().into_owned();
        let reader = self.readers.clone();
        request.deltas().read_reply(|deltas| async move {
            let _reader = reader;
            for word in prompt.split_inclusive(' ') {
                sleep(millis(10)).await;
                assert_ne!(word, "panic");
                deltas.text(word);
                deltas.ready().await;
            }
            Ok(Completion::new(Item::assistant(prompt)))
        })
    }
}

impl Parrot {
    fn agent(&self) -> Agent {
        agent("Parrot").engine(self.clone()).build().unwrap()
    }
}

/// The stream's text, and the turn's result.
async fn read(mut events: callspec::Events) -> (String, Result<Reply>) {
    let seen = Log::new();
    while let Some(event) = events.next().await {
        seen.push(event);
    }
    (seen.text(), events.finish().await)
}

#[tokio::test(start_paused = true)]
async fn a_delta_does_not_poll_the_flow_and_handlers_still_find_their_scope() -> Result<()> {
    let polls = Arc::new(AtomicUsize::new(0));
    let state = (Parrot::default().agent(), polls.clone());
    let labels = Log::new();
    let seen_labels = labels.clone();
    let runner = flow(&state, async |(parrot, polls), message| {
        let mut call = pin!(phase("Talk", parrot.call(message).stream()).into_future());
        poll_fn(|cx| {
            polls.fetch_add(1, SeqCst);
            call.as_mut().poll(cx)
        })
        .await
    })
    .on_event(move |event| {
        if event.is_delta() {
            seen_labels.push(Scope::current().phase_label().map(str::to_owned));
        }
    });
    let message = "word ".repeat(100);

    let (text, reply) = read(runner.run("s", &*message).events()).await;
    assert_eq!((&text, &reply?.output), (&message, &message));
    let detached = runner.run("s", &*message).detach().await?;
    assert_eq!(detached.finish().await?.output, message);

    assert!(polls.load(SeqCst) < 20, "{polls:?} polls");
    assert_eq!(labels.all(), vec![Some("Talk".to_owned()); 200]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_a_timeout_and_a_drop_each_end_the_reading() {
    let parrot = Parrot::default();
    let runner = Runner::agent(&parrot.agent());
    let idle = Arc::strong_count(&parrot.readers);

    let turn = runner.run("s", "one two three");
    let handle = turn.handle();
    let turn = turn.on_event(move |event| {
        if matches!(&event.kind, EventKind::TextDelta { text, .. } if text == "two ") {
            handle.stop();
        }
    });
    let (text, stopped) = read(turn.events()).await;
    assert!(matches!(stopped, Err(Error::Stopped)));
    assert_eq!(text, "one two ");
    assert_eq!(stored(&runner).await[1], "assistant: one two ");

    let (text, late) = read(
        runner
            .run("s", "one two three")
            .timeout(millis(25))
            .events(),
    )
    .await;
    refusal(late, "did not finish");
    assert_eq!(text, "one two ");

    let dropped = timeout(millis(25), read(runner.run("s", "one two three").events()));
    assert!(dropped.await.is_err());
    assert_eq!(Arc::strong_count(&parrot.readers), idle);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_reading_fails_its_turn() {
    let runner = Runner::agent(&Parrot::default().agent());
    let (text, result) = read(runner.run("s", "do not panic").events()).await;
    assert_eq!(text, "do not ");
    assert!(matches!(result, Err(Error::Panicked(_))), "{result:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_its_flow_puts_aside_is_not_read_meanwhile() -> Result<()> {
    let runner = flow(&Parrot::default().agent(), async |parrot, message| {
        let mut call = parrot.call(message).stream().into_future();
        assert!(timeout(millis(15), &mut call).await.is_err());
        sleep(millis(100)).await;
        Scope::current().emit("back", json!(null));
        call.await
    });
    let seen = Log::new();
    let turn = runner.run("s", "one two three").on_event(seen.handler());
    turn.events().finish().await?;
    assert_eq!(
        seen.kinds()[2..6],
        ["text_delta", "custom", "text_delta", "text_delta"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_has_lost_a_race() -> Result<()> {
    let runner = flow(&Parrot::default().agent(), async |parrot, _| {
        let say = |text| parrot.call(text).stream().snapshot().into_future();
        let mut slow = say("a b c d e f");
        assert!(timeout(millis(5), &mut slow).await.is_err());
        tokio::select! {
            quick = say("g h") => drop(quick?),
            _ = &mut slow => panic!("the longer call has ended first"),
        }
        Scope::current().emit("away", json!(null));
        sleep(millis(100)).await;
        Scope::current().emit("back", json!(null));
        slow.await
    });
    // `select!` polls its branches in a random order.
    for session in 0..40 {
        let seen = Log::new();
        let turn = runner
            .run(session.to_string(), "Go")
            .on_event(seen.handler());
        turn.events().finish().await?;
        assert!(seen.kinds().join(" ").contains("custom custom"));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn calls_side_by_side_and_one_that_moves_to_another_task_all_end() -> Result<()> {
    let runner = flow(&Parrot::default().agent(), async |parrot, _| {
        let say = |text| parrot.call(text).stream().snapshot().into_future();
        let mut moved = say("a b c d e f");
        assert!(timeout(millis(15), &mut moved).await.is_err());
        let moved = tokio::spawn(moved);
        let (short, long) = join!(say("g h"), say("i j k"));
        Ok([moved.await.unwrap()?, short?, long?].join("|"))
    });
    let (text, reply) = read(runner.run("s", "Go").events()).await;
    assert_eq!(reply?.output, "a b c d e f|g h|i j k");
    assert_eq!(text.matches(char::is_alphabetic).count(), 11);
    Ok(())
}
