//! A Chat Completions mock that checks and counts what it is sent.
//!
//! Listens on a free port of 127.0.0.1, prints its base URL, and exits when stdin closes.
//! `POST /reset {"turns": N}` starts a run; `GET /stats` reports on it.

#[path = "../../drivers/contract.rs"]
mod contract;
mod run;
mod wire;

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use run::Run;
use serde_json::{Value, json};
use wire::{Body, respond_json};

const MAX_TURNS: u64 = 5_000_000;

async fn handle(
    run: Rc<RefCell<Run>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, 16 << 20)
        .collect()
        .await
        .map(|b| b.to_bytes())
        .unwrap_or_default();
    let mut run = run.borrow_mut();
    let outcome = match (head.method.as_str(), head.uri.path()) {
        ("POST", "/v1/chat/completions") => {
            run.requests += 1;
            run.request_bytes += body.len() as u64;
            if head.headers.contains_key("authorization") {
                run.chat(&body)
            } else {
                Err("no API key".into())
            }
        }
        ("POST", "/reset") => {
            let turns = serde_json::from_slice::<Value>(&body)
                .ok()
                .and_then(|v| v["turns"].as_u64());
            turns
                .filter(|&n| n <= MAX_TURNS)
                .ok_or_else(|| "bad `turns`".to_string())
                .map(|turns| {
                    *run = Run::new(turns);
                    respond_json(200, "{}".into())
                })
        }
        ("GET", "/stats") => Ok(respond_json(
            200,
            json!({
                "checksum": run.expected.line(),
                "unanswered": run.stage.iter().filter(|&&s| s != 2).count(),
                "requests": run.requests,
                "request_bytes": run.request_bytes,
                "connections": run.connections.saturating_sub(1),
                "rejected": run.rejected,
                "first_error": run.first_error,
            })
            .to_string(),
        )),
        (method, path) => Err(format!("no route for {method} {path}")),
    };
    Ok(outcome.unwrap_or_else(|why| {
        run.rejected += 1;
        run.first_error.get_or_insert_with(|| why.clone());
        respond_json(
            400,
            json!({"error": {"message": why, "type": "invalid_request_error"}}).to_string(),
        )
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("http://{}/v1", listener.local_addr()?);
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });
    let run = Rc::new(RefCell::new(Run::new(0)));
    let serve = async {
        loop {
            let (tcp, _) = listener.accept().await?;
            let _ = tcp.set_nodelay(true);
            run.borrow_mut().connections += 1;
            let run = run.clone();
            let service = service_fn(move |request| handle(run.clone(), request));
            // Copying events into one buffer keeps the mock ahead of the fastest driver.
            tokio::task::spawn_local(
                http1::Builder::new()
                    .writev(false)
                    .serve_connection(TokioIo::new(tcp), service),
            );
        }
    };
    tokio::task::LocalSet::new().run_until(serve).await
}
