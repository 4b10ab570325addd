use std::time::Instant;

use callspec::error::Fault;
use callspec::http::Client;
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};

use crate::common::*;
use crate::{first_then_ok, on, through};

fn impatient(server: &MockProvider) -> Agent {
    through(Client::builder().backoff(millis(1)), &server.url())
}

#[tokio::test]
async fn what_may_pass_is_retried_twice_and_the_rest_not_at_all() {
    for (status, requests) in [
        (408, 3),
        (429, 3),
        (500, 3),
        (529, 3),
        (400, 1),
        (401, 1),
        (404, 1),
    ] {
        let server = MockProvider::from_fn(move |_| {
            MockResponse::new("text/html", "<h1>No</h1>").status(status)
        });
        let error = refusal(
            impatient(&server).call("Hi").await,
            &format!("answered {status}: <h1>No</h1>"),
        );
        assert_eq!(
            (server.requests().len(), error.is_retryable()),
            (requests, requests > 1),
            "{status}"
        );
    }
}

#[tokio::test]
async fn an_overload_inside_a_stream_is_retried_while_nothing_was_shown() -> Result<()> {
    let server = first_then_ok(MockResponse::events([
        json!({ "error": { "type": "overloaded_error", "message": "Busy" } }),
    ]));
    assert_eq!(
        impatient(&server)
            .call("Hi")
            .stream()
            .events()
            .finish()
            .await?
            .output,
        "ok"
    );
    Ok(())
}

#[tokio::test]
async fn an_exhausted_account_fails_at_once_in_the_providers_words() {
    let body =
        json!({ "error": { "code": "insufficient_quota", "message": "Top up your balance." } });
    let server = first_then_ok(MockResponse::json(body).status(429));
    assert_eq!(
        refusal(impatient(&server).call("Hi").await, "Top up your balance.").fault(),
        Fault::Application
    );
}

#[tokio::test]
async fn the_servers_delay_is_kept_and_nonsense_is_ignored() -> Result<()> {
    let limited = |delay| {
        first_then_ok(
            MockResponse::json("{}")
                .status(429)
                .header("retry-after", delay),
        )
    };
    let server = limited("0.2");
    let started = Instant::now();
    impatient(&server).call("Hi").await?;
    assert!(started.elapsed() >= millis(200));
    for nonsense in ["-1", "NaN", "soon", "Wed, 21 Oct 2015 07:28:00 GMT"] {
        impatient(&limited(nonsense)).call("Hi").await?;
    }
    refusal(impatient(&limited("1e99")).call("Hi").await, "429");
    Ok(())
}

#[tokio::test]
async fn geminis_fractional_delay_is_read_from_the_body() -> Result<()> {
    let body = json!({ "error": { "code": 429, "message": "Slow down", "details": [{ "retryDelay": "300.5s" }] } });
    let server = first_then_ok(MockResponse::json(body).status(429));
    let answer = on(&server, "gemini").build()?.call("Hi").await;
    assert!(
        matches!(answer, Err(Error::Provider(error)) if error.retry_after == Some(millis(300_500)))
    );
    Ok(())
}

#[tokio::test]
async fn silence_slowness_and_size_are_bounded() {
    if !under_caps() {
        return;
    }
    let client = || Client::builder().retries(0);
    let ask = async |client, step: Step| {
        let server = MockProvider::new([step]);
        through(client, &server.url()).call("Hi").stream().await
    };
    refusal(
        ask(
            client().idle_timeout(millis(50)),
            Step::text("a").then_hang(),
        )
        .await,
        "silent for 50ms",
    );
    let trickle = Step::text("a ".repeat(999)).paced(millis(10));
    refusal(
        ask(client().total_timeout(millis(100)), trickle).await,
        "no complete reply within 100ms",
    );
    refusal(
        ask(client().max_event_bytes(999), Step::text("a".repeat(999))).await,
        "an event is over the limit",
    );
    refusal(
        ask(client().max_body_bytes(999), Step::text("a ".repeat(99))).await,
        "the reply is over the limit",
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = first_then_ok(Step::text("ok"));
    let server = first_then_ok(
        MockResponse::json("")
            .status(307)
            .header("location", &elsewhere.url()),
    );
    refusal(impatient(&server).call("Hi").await, "a redirect");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_session_outlives_an_attachment_that_can_no_longer_be_sent() -> Result<()> {
    let server = MockProvider::from_fn(|request| match request.body.to_string() {
        body if body.contains("expired") && body.contains("Later") => {
            let error = json!({ "error": { "message": "Error while downloading the image." } });
            MockResponse::json(error).status(400)
        }
        _ => Step::text("ok").into(),
    });
    let link = Media::url("image/png", "http://ana:hunter2@127.0.0.1:1/expired");
    let file = Media::bytes("image/png", "png");
    // The one fetches links itself, and for the other they are downloaded.
    for provider in ["openai", "gemini"] {
        let store = MemoryStore::new();
        let first = Runner::agent(&on(&server, "openai").build()?).store(store.clone());
        first
            .run(
                "s",
                Item::user("First").with(link.clone()).with(file.clone()),
            )
            .await?;

        let later = Runner::agent(&on(&server, provider).build()?).store(store);
        later.run("s", "Later").await?;
        let sent = crate::last_body(&server).to_string();
        assert!(
            sent.contains("no longer be shown") && sent.contains("cG5n"),
            "{sent}"
        );
        assert_eq!(stored(&later).await[1..3], ["media: image/png"; 2]);

        let own = later
            .run("s", Item::user("Later").with(link.clone()))
            .await
            .unwrap_err();
        assert!(!own.to_string().contains("hunter2"), "{own}");
    }
    Ok(())
}

#[tokio::test]
async fn a_download_follows_a_relative_redirect() -> Result<()> {
    let files = MockProvider::from_fn(|request| match request.path.as_str() {
        "/v1/photos/old" => MockResponse::json("")
            .status(302)
            .header("location", "2027/new"),
        "/v1/photos/2027/new" => MockResponse::new("image/png", "png"),
        _ => MockResponse::from(Step::text("")).status(404),
    });
    let server = first_then_ok(Step::text("ok"));
    let client = callspec::http::Client::builder()
        .allow_private_downloads()
        .build()?;
    let endpoint = callspec::http::Endpoint::new(server.url()).client(client);
    let engine = callspec::engine::GeminiEngine::new(endpoint)?;
    let clerk = agent("A").engine(engine).model("model").build()?;
    let look = |name| {
        let photo = Media::url("image/png", &format!("{}/photos/{name}", files.url()));
        clerk.call(Item::user("Look").with(photo))
    };
    look("old").await?;
    assert!(crate::last_body(&server).to_string().contains("cG5n"));
    refusal(look("gone").await, "404");
    Ok(())
}

#[tokio::test]
async fn a_request_that_may_have_arrived_is_not_sent_again_without_retries() -> Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let arrived = Log::new();
    let log = arrived.clone();
    // It answers the first request on each connection, and hangs up on the second.
    tokio::spawn(async move {
        let body = r#"{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}"#;
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
        while let Ok((mut socket, _)) = listener.accept().await {
            for is_first in [true, false] {
                let mut request = Vec::new();
                while !request.ends_with(b"]}") {
                    request.push(socket.read_u8().await.unwrap());
                }
                log.push(());
                if is_first {
                    let reply = format!("{head}: {}\r\n\r\n{body}", body.len());
                    socket.write_all(reply.as_bytes()).await.unwrap();
                }
            }
        }
    });
    let clerk = crate::through(callspec::http::Client::builder().retries(0), &url);
    clerk.call("Hi").await?;
    assert!(clerk.call("Hi").await.unwrap_err().is_retryable());
    assert_eq!(arrived.all().len(), 2);
    Ok(())
}
