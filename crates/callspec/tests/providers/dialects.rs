//! What every protocol must do alike.

use callspec::engine::Finish;
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step, transcript};

use crate::common::*;
use crate::{DIALECTS, add, adding, last_body, on};

#[tokio::test]
async fn parallel_tools_reasoning_and_usage_work_whole_and_streamed_in_any_pieces() -> Result<()> {
    const ANSWER: &str = "Größe 日本語 👩‍🔬 \"q\" \\ \n\ndata: x";
    for ((provider, _), seed) in DIALECTS
        .into_iter()
        .flat_map(|dialect| (0..4).map(move |seed| (dialect, seed)))
    {
        let steps = [
            adding()
                .and_call("add", r#"{"a":3,"b":4}"#)
                .reasoning("Sum both."),
            Step::text(ANSWER),
        ];
        let server = MockProvider::new(steps.map(|step| MockResponse::from(step).split(seed)));
        let events = Log::new();
        let runner =
            Runner::agent(&on(&server, provider).tool(add).build()?).on_event(events.handler());
        let reply = if seed == 0 {
            runner.run("s", "Hi")
        } else {
            runner.run("s", "Hi").stream()
        }
        .await?;

        assert_eq!(
            (&*reply.output, &*events.text()),
            (ANSWER, if seed == 0 { "" } else { ANSWER }),
            "{provider}"
        );
        assert_eq!(
            transcript(&reply.items)[3..5],
            ["result: 3", "result: 7"],
            "{provider}"
        );
        assert_eq!(
            reply.items.iter().nth(1).unwrap().reasoning(),
            "Sum both.",
            "{provider}"
        );
        assert_eq!(
            (reply.usage.input_tokens, reply.usage.output_tokens),
            (20, 10),
            "{provider}"
        );
        assert_eq!(server.connections(), 1, "{provider}");
    }
    Ok(())
}

#[tokio::test]
async fn a_cut_refused_or_broken_reply_is_never_a_success() -> Result<()> {
    for (provider, _) in DIALECTS {
        for (finish, code) in [
            (Finish::Truncated, "truncated"),
            (Finish::Refused, "refused"),
        ] {
            let server = MockProvider::from_fn(move |_| Step::text("Half").finish(finish));
            let call = on(&server, provider).build()?.call("Hi");
            assert_eq!(
                [call.clone().await, call.stream().await].map(|r| r.unwrap_err().code()),
                [code; 2],
                "{provider}"
            );
        }
        for body in ["<html>Bad gateway</html>", "{}", "", "null", "[]"] {
            let server =
                MockProvider::from_fn(move |_| MockResponse::json(body).header("retry-after", "0"));
            let answer = on(&server, provider).build()?.call("Hi").await;
            assert!(
                matches!(answer, Err(Error::Provider(_))),
                "{provider} {body}: {answer:?}"
            );
        }
        let server = MockProvider::new([Step::text("Half an").then_fail("overloaded")]);
        refusal(
            on(&server, provider)
                .build()?
                .call("Hi")
                .stream()
                .events()
                .finish()
                .await,
            "overloaded",
        );
        assert_eq!(
            server.requests().len(),
            1,
            "{provider} retried after text was shown"
        );
    }
    Ok(())
}

#[tokio::test]
async fn images_and_pdfs_reach_the_model_from_the_person_and_from_tools() -> Result<()> {
    /// Take a picture.
    #[tool]
    async fn camera() -> ToolOutput {
        ToolOutput::text("Taken.").with(Media::bytes("image/jpeg", "shot"))
    }
    for (provider, _) in DIALECTS {
        let server = MockProvider::new([Step::call("camera", "{}"), Step::text("ok")]);
        let prompt = Item::user("Look")
            .with(Media::bytes("Image/PNG", "png"))
            .with(Media::bytes("application/pdf", "pdf"));
        on(&server, provider)
            .tool(camera)
            .build()?
            .call(prompt)
            .await?;
        let body = last_body(&server).to_string();
        for part in [
            "image/png",
            "cG5n",
            "application/pdf",
            "cGRm",
            "image/jpeg",
            "c2hvdA==",
        ] {
            assert!(body.contains(part), "{provider} lacks {part}: {body}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_forced_tool_is_asked_for_once() -> Result<()> {
    let fields = [
        "/tool_choice/function/name",
        "/tool_choice/name",
        "/tool_choice/name",
    ];
    let fields = fields
        .into_iter()
        .chain(["/toolConfig/functionCallingConfig/allowedFunctionNames/0"]);
    for ((provider, _), field) in DIALECTS.into_iter().zip(fields) {
        let server = MockProvider::new([adding(), Step::text("3")]);
        let forced = ModelSettings::new().tool_choice(ToolChoice::Tool("add".into()));
        on(&server, provider)
            .tool(add)
            .settings(forced)
            .build()?
            .call("Hi")
            .await?;
        let asked = Vec::from_iter(
            server
                .requests()
                .iter()
                .map(|request| request.body.pointer(field).cloned()),
        );
        assert_eq!(asked, [Some(json!("add")), None], "{provider}");
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_stream_hangs_up() -> Result<()> {
    for (provider, _) in DIALECTS {
        let server = MockProvider::new([Step::text("Once upon").then_hang()]);
        let mut events = on(&server, provider).build()?.call("Hi").stream().events();
        while !matches!(
            events.next().await.unwrap().kind,
            EventKind::TextDelta { .. }
        ) {}
        drop(events);
        eventually(|| server.closed_connections() == 1).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_key_that_the_provider_quotes_shows_nowhere() -> Result<()> {
    for (provider, _) in DIALECTS {
        let body = json!({ "error": { "message": "Incorrect key: secret-key-123" } });
        let server = MockProvider::new([MockResponse::json(body)
            .status(401)
            .header("x-request-id", "req_7")]);
        let builder = on(&server, provider);
        let agent = builder.clone().build()?;
        let error = refusal(
            agent.call("Hi").await,
            "answered 401: Incorrect key: [redacted] [request req_7]",
        );
        assert!(!format!("{error:?} {builder:?} {agent:?}").contains("secret-key"));
        assert!(
            server.requests()[0]
                .headers
                .values()
                .any(|value| value.ends_with("secret-key-123"))
        );
    }
    Ok(())
}
