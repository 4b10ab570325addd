//! Against a real llama.cpp server with a context of 2,048, which `cargo xtask test` starts.

use super::*;

#[tokio::test]
async fn sixty_turns_on_a_small_real_model_never_get_stuck() -> Result<()> {
    let Some(url) = callspec::testkit::service("CALLSPEC_TEST_SMALL_MODEL") else {
        return Ok(());
    };
    let clerk = agent("Clerk")
        .provider("llama.cpp")
        .base_url(url)
        .model("local");
    let clerk = clerk.instructions("You are a clerk. Answer in one short sentence.");

    let events = Log::new();
    let runner = Runner::agent(&clerk.build()?).on_event(events.handler());
    runner
        .run("s", "My name is Ingrid, and my dog is called Pepper.")
        .await?;
    for number in 2..60 {
        let message = format!(
            "Parcel {number} has arrived at the depot this morning, and it weighs {} kilos. Has \
             parcel {number} arrived?",
            number * 3
        );
        runner.run("s", message).await?;
    }
    let answer = runner.run("s", "What is my dog called?").await?.output;
    for event in events.all() {
        if matches!(
            event.kind,
            EventKind::Summarised { .. } | EventKind::LeftOut { .. }
        ) {
            println!("{:?}", event.kind);
        }
    }
    println!("{answer}");
    assert!(count(&events, "summarised") + count(&events, "left_out") > 0);
    assert_eq!(runner.history("s").await?.len(), 120);
    Ok(())
}
