//! What a record must not hold.

use callspec::testkit::{MockProvider, MockResponse, Replay};

use super::common::mock::on;
use super::*;

#[tokio::test]
async fn it_holds_no_key_and_nothing_that_a_layer_hides() -> Result<()> {
    let denied = json!({ "error": { "message": "Incorrect key secret-key-123" } });
    let server = MockProvider::new([adding().into(), MockResponse::json(denied).status(401)]);
    let remote = json!([{ "type": "mcp", "server_url": "https://secret-user@mcp.example/secret-path?k=secret-query", "authorization": "secret-of-mcp", "headers": { "x": "secret-header" } }]);
    let clerk = on(&server, "openai/gpt-6-luna")
        .settings(ModelSettings::new().extra("tools", remote))
        .tool(FunctionTool::new(
            "add",
            "Add.",
            async |_: callspec::Value| Ok("3 secret-result"),
        ))
        .before_tool(async |request, _| {
            request.set_arguments(json!({ "password": "secret-argument" }));
            Ok(())
        })
        .after_tool(async |result, _| {
            result.text = result.text.replace("secret-result", "hidden");
            Ok(())
        });
    let runner = Runner::agent(&clerk.build()?).observer(Recorder::new());
    refusal(runner.run("s", "Add.").await, "Incorrect key");
    let text = stored_text(&runner).await?;
    assert!(text.contains("Incorrect key") && text.contains("3 hidden"));
    assert!(!text.contains("secret-"), "{text}");
    Ok(())
}

#[tokio::test]
async fn the_hook_gets_every_text_and_cannot_make_a_record_unreadable() -> Result<()> {
    let steps = [
        Step::call("greet", json!({ "name": "Ana" })).reasoning("Ana is here."),
        Step::text("Hello, Ana.").cite("https://example.com/Ana", "Ana"),
        Step::fail("no room for Ana"),
    ];
    let greet = FunctionTool::new("greet", "Greet Ana.", async |_: callspec::Value| {
        Ok("Ana is greeted")
    });
    let settings = ModelSettings::new()
        .effort(Effort::Low)
        .extra("user", json!({ "id": "Ana" }));
    let clerk = scripted(steps)
        .0
        .to_builder()
        .instructions("Serve Ana.")
        .settings(settings)
        .tool(greet.needs_approval())
        .build()?;
    let runner = flow(&clerk, async |clerk, message| {
        Scope::current().emit("about Ana", json!({ "type": "Ana" }));
        phase("Ana's", clerk.call(&message)).await?;
        ask::<String>("Who is Ana?").await?;
        clerk.call(message).await
    });
    let runner = runner.observer(Recorder::new().redact(|_| "…".into()));
    let message = Item::user("I am Ana.").with(Media::bytes("image/png", [7]).named("Ana.png"));
    runner
        .run("s", message)
        .metadata("name", "Ana")
        .or_pause()
        .await?;

    runner
        .resume(
            "s",
            [
                Decision::approve_with(first_waiting(&runner).await?, json!({ "name": "Ana B." }))
                    .by("Ana"),
            ],
        )
        .or_pause()
        .await?;
    refusal(
        runner
            .resume(
                "s",
                [Decision::answer(first_waiting(&runner).await?, "Ana")],
            )
            .await,
        "no room",
    );

    let text = stored_text(&runner).await?;
    assert!(!text.contains("Ana"), "{text}");
    assert_eq!(export(&runner).await?.runs()?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn it_holds_no_error_of_a_tool_that_the_model_was_spared() -> Result<()> {
    let add = FunctionTool::new("add", "Add.", async |_: callspec::Value| {
        Err::<u32, _>(std::io::Error::other("no answer from /add?token=secret-token").into())
    });
    let (clerk, _) = scripted([adding(), Step::text("It failed.")]);
    let clerk = clerk.to_builder().tool(add.recoverable()).build()?;
    let runner = Runner::agent(&clerk).observer(Recorder::new());
    runner.run("s", "Add.").await?;
    let text = stored_text(&runner).await?;
    assert!(
        text.contains("It failed.") && !text.contains("secret-"),
        "{text}"
    );
    Ok(())
}

#[tokio::test]
async fn the_hook_gets_numbers_and_names_in_metadata_and_the_texts_of_schemas() -> Result<()> {
    /// Pay the rent.
    #[tool]
    async fn rent(
        /// As a rule 5550199.
        account: String,
    ) -> String {
        account
    }
    let clerk = echo().0.to_builder().tool(rent).build()?;
    let recorder = Recorder::new().redact(|text| text.replace("5550199", "#"));
    let runner = Runner::agent(&clerk).observer(recorder);
    let phones = json!({ "home": 5_550_199, "5550199": "work", "floor": 3 });
    runner.run("s", "Hi").metadata("phones", phones).await?;
    assert!(!stored_text(&runner).await?.contains("5550199"));
    let start = details_of(&runner, SpanKind::Turn).await?.remove(0);
    assert_eq!(
        json!(start.metadata)["phones"],
        json!({ "home": "#", "#": "work", "floor": 3 })
    );
    Ok(())
}

#[tokio::test]
async fn nor_does_it_hold_that_in_a_pause_or_a_decision_which_still_replays() -> Result<()> {
    let desk = |engine: ScriptedEngine, is_silent: bool| {
        let refund =
            FunctionTool::new("refund", "Pay back.", async |_: callspec::Value| Ok("paid"));
        let clerk = agent("Clerk").engine(engine).tool(refund.needs_approval());
        let clerk = clerk.before_tool(async |request, _| {
            let mut arguments: callspec::Value = serde_json::from_str(&request.call().arguments)?;
            arguments["token"] = "secret-token".into();
            request.set_arguments(arguments);
            Ok(())
        });
        flow(&clerk.build().unwrap(), move |clerk, message| async move {
            let call = clerk.call(message);
            if is_silent {
                call.silent().await
            } else {
                call.await
            }
        })
    };
    for is_silent in [false, true] {
        let steps = [
            Step::call("refund", json!({ "euros": 80 })),
            Step::text("Paid."),
        ];
        let runner = desk(ScriptedEngine::new(steps), is_silent).observer(Recorder::new());
        runner.run("s", "Pay.").or_pause().await?;
        let less = json!({ "euros": 60, "token": "secret-token" });
        let decision = Decision::approve_with(first_waiting(&runner).await?, less);
        runner.resume("s", [decision]).await?;
        let text = stored_text(&runner).await?;
        assert!(!text.contains("secret-"), "{text}");

        let replay = Replay::new(&export(&runner).await?)?;
        assert_eq!(
            replay
                .run(&desk(ScriptedEngine::new([]), is_silent))
                .await?
                .output,
            "Paid."
        );
    }
    Ok(())
}
