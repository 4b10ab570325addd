use callspec::ag_ui::AgUi;
use callspec::engine::{Completion, Engine, Request};

use super::*;

async fn open<T: Answer>(runner: &Runner<T>) -> Page {
    let (listener, page) = listen("/").await;
    tokio::spawn(AgUi::new(runner.clone(), user).serve_on(listener));
    page
}

fn input(text: Option<&str>, resume: Value) -> Value {
    let messages =
        Vec::from_iter(text.map(|text| json!({ "id": text, "role": "user", "content": text })));
    json!({ "threadId": "t", "runId": "r", "messages": messages, "resume": resume })
}

async fn run(page: &Page, text: Option<&str>, resume: Value) -> Chunks {
    Chunks::of(page.send("POST", "", input(text, resume)).await).await
}

#[tokio::test]
async fn parallel_phases_with_one_label_have_steps_of_their_own() -> Result<()> {
    let runner = flow(&echo().0, async |echo, _| {
        try_join!(phase("Look", echo.call("a")), phase("Look", echo.call("b")))?;
        Ok("Done.".to_owned())
    });
    let events = run(&open(&runner).await, Some("Hi"), Value::Null).await;
    for kind in ["STEP_STARTED", "STEP_FINISHED"] {
        assert_eq!(
            Vec::from_iter(events.all(kind).iter().map(|it| &it["stepName"])),
            ["Look", "Look (2)"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_page_that_reloads_gets_the_thread_and_its_open_question() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        echo.call(message).stream().await?;
        Ok(ask::<u32>("How many?").await?.to_string())
    });
    let page = open(&runner).await;
    let paused = run(&page, Some("Hi"), Value::Null).await;
    let reloaded = run(&page, None, Value::Null).await;
    assert_eq!(reloaded.last("RUN_FINISHED"), paused.last("RUN_FINISHED"));
    let shown = &reloaded.last("MESSAGES_SNAPSHOT")["messages"][1];
    assert!(
        shown["content"] == "re Hi" && shown["id"] == paused.last("TEXT_MESSAGE_END")["messageId"]
    );

    let asked = &paused.last("RUN_FINISHED")["outcome"]["interrupts"][0];
    assert_eq!(
        (&asked["reason"], &asked["message"]),
        (&json!("input_required"), &json!("How many?"))
    );
    let done = run(
        &page,
        None,
        json!([{ "interruptId": asked["id"], "status": "resolved", "payload": 4 }]),
    )
    .await;
    assert_eq!(
        Vec::from_iter(
            done.all("TEXT_MESSAGE_CONTENT")
                .iter()
                .map(|it| &it["delta"])
        ),
        ["4"]
    );
    Ok(())
}

#[tokio::test]
async fn a_snapshot_takes_back_an_answer_that_was_replaced() -> Result<()> {
    let (clerk, _) = scripted([
        Step::text("A draft of it").paced(millis(300)),
        Step::text("Final"),
    ]);
    let runner = flow(&clerk, async |clerk, message| {
        let twice = async {
            clerk
                .call(&message)
                .stream()
                .await
                .and(clerk.call("Better").stream().await)
        };
        phase("Answer", twice).persist().await
    });
    let events = run(&open(&runner).await, Some("Hi"), Value::Null).await;
    let snapshot = events.last("MESSAGES_SNAPSHOT").to_string();
    assert!(events.has("draft") && snapshot.contains("Final") && !snapshot.contains("draft"));
    Ok(())
}

#[tokio::test]
async fn hanging_up_stops_the_turn_and_keeps_its_text() -> Result<()> {
    let events = Log::new();
    let runner = Runner::agent(&echo().0).on_event(events.handler());
    let page = open(&runner).await;
    drop(
        read_until(
            page.send("POST", "", input(Some("hang"), Value::Null))
                .await,
            "far",
        )
        .await,
    );
    eventually(|| events.kinds().contains(&"turn_ended stopped".into())).await;
    assert_eq!(
        remembered(&runner).await,
        ["user: hang", "assistant: so far"]
    );
    Ok(())
}

#[tokio::test]
async fn hanging_up_during_the_guardrails_says_that_the_message_was_stopped() -> Result<()> {
    let events = Log::new();
    let endless = Guardrail::input("endless", async |_| std::future::pending().await);
    let guarded = agent("Guarded").engine(echo().1).guardrail(endless);
    let runner = Runner::agent(&guarded.build()?).on_event(events.handler());
    let page = open(&runner).await;
    let response = page.send("POST", "", input(Some("Hi"), Value::Null)).await;
    drop(read_until(response, "RUN_STARTED").await);
    eventually(|| events.kinds().contains(&"turn_ended stopped".into())).await;
    let thread = run(&page, None, Value::Null).await;
    assert!(thread.has("This message was stopped"));
    assert!(remembered(&runner).await.is_empty());
    Ok(())
}

/// Like some servers, it gives the first call of every reply the same id.
struct CountsFromZero(callspec::testkit::ScriptedEngine);

impl Engine for CountsFromZero {
    fn respond<'a>(&'a self, request: Request<'a>) -> callspec::BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let mut reply = self.0.respond(request).await?;
            if let Some(callspec::Part::ToolCall(call)) = reply.item.parts.first_mut() {
                call.id = "call_0".into();
            }
            Ok(reply)
        })
    }
}

/// A page that has hung up while a payment with `"slow": true` waits for the bank.
struct HungUp {
    page: Page,
    runner: Runner,
    bank: std::sync::Arc<tokio::sync::Notify>,
}

impl HungUp {
    async fn during_payment(engine: impl Engine) -> Result<Self> {
        let bank = std::sync::Arc::new(tokio::sync::Notify::new());
        let confirmation = bank.clone();
        let pay = FunctionTool::new("pay", "Pay.", move |order: Value| {
            let confirmation = confirmation.clone();
            async move {
                if order["slow"] != true {
                    return Ok("paid at once");
                }
                Scope::current().progress("Asking the bank");
                confirmation.notified().await;
                Ok("paid late")
            }
        });
        let clerk = agent("Clerk").engine(engine).tool(pay).build()?;
        let events = Log::new();
        let runner = Runner::agent(&clerk).on_event(events.handler());
        let (listener, page) = listen("/").await;
        let backend = AgUi::new(runner.clone(), user).show_tools(|_| true);
        tokio::spawn(backend.serve_on(listener));
        let reply = page.send("POST", "", input(Some("Pay"), Value::Null)).await;
        drop(read_until(reply, "Asking the bank").await);
        eventually(|| events.kinds().contains(&"turn_ended stopped".into())).await;
        Ok(Self { page, runner, bank })
    }

    async fn reload_after_payment(&self) -> Chunks {
        self.bank.notify_one();
        self.runner.flush().await;
        run(&self.page, None, Value::Null).await
    }
}

#[tokio::test]
async fn a_late_result_goes_to_the_newest_call_with_its_id() -> Result<()> {
    let (_, script) = scripted([
        Step::call("pay", "{}"),
        Step::call("pay", r#"{"slow":true}"#),
    ]);
    let hung_up = HungUp::during_payment(CountsFromZero(script)).await?;
    let reloaded = hung_up.reload_after_payment().await;
    assert!(reloaded.has("paid at once") && reloaded.has("paid late"));
    assert!(!reloaded.has("did not finish"));
    Ok(())
}

#[tokio::test]
async fn an_effect_that_outlasts_a_hang_up_is_shown_as_done() -> Result<()> {
    let (_, script) = scripted([Step::call("pay", r#"{"slow":true}"#), Step::text("Fine.")]);
    let hung_up = HungUp::during_payment(script).await?;
    assert!(
        run(&hung_up.page, None, Value::Null)
            .await
            .has("did not finish")
    );

    let reloaded = hung_up.reload_after_payment().await;
    assert!(reloaded.has("paid late") && !reloaded.has("did not finish"));
    Ok(())
}

#[tokio::test]
async fn a_tools_arguments_and_result_are_hidden_by_default() -> Result<()> {
    let (clerk, _) = scripted([
        Step::call("refund", json!({ "euros": 4711 })),
        Step::text("Paid."),
    ]);
    let page = open(&Runner::agent(&clerk.to_builder().tool(refund()).build()?)).await;
    for events in [
        run(&page, Some("Pay"), Value::Null).await,
        run(&page, None, Value::Null).await,
    ] {
        assert!(events.has("refund") && events.has("Asking the bank"));
        assert!(!events.has("euros") && !events.has("SECRET"));
    }
    Ok(())
}

#[tokio::test]
async fn a_question_that_is_all_of_its_turn_can_be_declined_and_a_stale_tab_catches_up()
-> Result<()> {
    let runner =
        Runner::flow(async |_| Ok(format!("{}", ask::<u32>("How many?").await.unwrap_or(0))));
    let page = open(&runner).await;
    let paused = run(&page, Some("Hi"), Value::Null).await;
    let id = &paused.last("RUN_FINISHED")["outcome"]["interrupts"][0]["id"];
    let resolved = json!([{ "interruptId": id, "status": "resolved", "payload": 4 }]);
    assert_eq!(
        page.send("POST", "", input(Some("More"), resolved.clone()))
            .await
            .status(),
        400
    );
    let declined = run(
        &page,
        Some("Hi"),
        json!([{ "interruptId": id, "status": "cancelled" }]),
    )
    .await;
    assert_eq!(declined.last("TEXT_MESSAGE_CONTENT")["delta"], "0");
    let stale = run(&page, Some("Hi"), resolved).await;
    assert_eq!(
        stale.last("MESSAGES_SNAPSHOT")["messages"][1]["content"],
        "0"
    );
    Ok(())
}

#[tokio::test]
async fn a_tab_that_is_far_behind_rewinds_nothing_by_declining_its_question() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        if message == "Hi" {
            ask::<u32>("How many?").await?;
        }
        echo.call(message).await
    });
    let page = open(&runner).await;
    let paused = run(&page, Some("Hi"), Value::Null).await;
    let id = &paused.last("RUN_FINISHED")["outcome"]["interrupts"][0]["id"];
    let resolved = json!([{ "interruptId": id, "status": "resolved", "payload": 4 }]);
    let cancelled = json!([{ "interruptId": id, "status": "cancelled" }]);
    run(&page, Some("Hi"), resolved.clone()).await;
    assert!(
        run(&page, Some("Hi"), cancelled.clone())
            .await
            .has("MESSAGES_SNAPSHOT")
    );
    run(&page, Some("More"), Value::Null).await;
    for resume in [cancelled, resolved] {
        assert!(run(&page, Some("Hi"), resume).await.has("re More"));
    }
    assert_eq!(remembered(&runner).await.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_file_that_the_snapshot_leaves_out_survives_a_regenerate() -> Result<()> {
    let (clerk, engine) = echo();
    let page = open(&Runner::agent(&clerk)).await;
    let png = format!("iVBORw0KGgoA{}", "A".repeat(5 << 20));
    let file = json!({ "type": "image", "source": { "type": "data", "value": png, "mimeType": "image/png" } });
    let mut with_file = input(Some("See"), Value::Null);
    with_file["messages"][0]["content"] = json!([{ "type": "text", "text": "See" }, file]);
    Chunks::of(page.send("POST", "", with_file).await).await;
    assert!(!run(&page, None, Value::Null).await.has("image/png"));

    run(&page, Some("See"), Value::Null).await;
    assert_eq!(
        engine.sent()[1].transcript(),
        ["user: See", "media: image/png"]
    );
    Ok(())
}

#[tokio::test]
async fn hanging_up_before_the_turn_has_begun_stops_it_too() -> Result<()> {
    let events = Log::new();
    let runner = Runner::agent(&echo().0).on_event(events.handler());
    let page = open(&runner).await;
    // The page's turn has to wait for this one, which no stop reaches.
    let earlier = runner.run(session_id("ana", "t"), "hang").owner("ana");
    let earlier = earlier.events().started().await?;
    let posting = page.send("POST", "", input(Some("hang"), Value::Null));
    tokio::time::timeout(millis(500), posting)
        .await
        .unwrap_err();
    tokio::time::sleep(millis(100)).await;
    drop(earlier);
    eventually(|| events.kinds().contains(&"turn_ended stopped".into())).await;
    assert!(
        run(&page, None, Value::Null)
            .await
            .has(r#""status":"stopped""#)
    );
    Ok(())
}

#[tokio::test]
async fn the_results_of_browser_tools_may_each_follow_their_call() -> Result<()> {
    let engine = ScriptedEngine::new([
        Step::call("locate", "{}").and_call("locate", json!({ "again": true })),
        Step::text("Found."),
    ]);
    let locate = callspec::serve::client_tool::<Value>("locate", "Locate the person.");
    let runner = Runner::agent(&agent("Guide").engine(engine).tool(locate).build()?);
    let page = open(&runner).await;
    let paused = run(&page, Some("Hi"), Value::Null).await;

    let mut posted = input(Some("Hi"), Value::Null);
    for call in paused.all("TOOL_CALL_START") {
        posted["messages"].as_array_mut().unwrap().extend([
            json!({ "id": call["parentMessageId"], "role": "assistant" }),
            json!({ "id": "r", "role": "tool", "toolCallId": call["toolCallId"], "content": "here" }),
        ]);
    }
    assert!(
        Chunks::of(page.send("POST", "", posted).await)
            .await
            .has("Found.")
    );
    Ok(())
}

#[tokio::test]
async fn a_tools_own_error_is_not_shown_as_an_unknown_outcome() -> Result<()> {
    let engine = ScriptedEngine::new([Step::call("refund", "{}"), Step::text("Sorry.")]);
    let refund = FunctionTool::new("refund", "Refund.", async |_: serde_json::Map<_, _>| {
        Err::<String, _>(ToolError::for_model("No such order"))
    });
    let runner = Runner::agent(&agent("Clerk").engine(engine).tool(refund).build()?);
    let page = open(&runner).await;
    for text in [Some("Hi"), None] {
        let events = run(&page, text, Value::Null).await;
        assert!(events.has("This ended with an error.") && !events.has("No such order"));
    }
    Ok(())
}
