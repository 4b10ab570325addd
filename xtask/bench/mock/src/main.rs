//! A Chat Completions mock that checks and counts what it is sent.
//!
//! Listens on free ports of 127.0.0.1, prints its base URLs and its certificate as one line of JSON,
//! and exits when stdin closes.
//! `POST /reset {"turns": N}` starts a run; `GET /stats` reports on it.

#[path = "../../drivers/contract.rs"]
mod contract;
mod real;
mod run;
mod tls;
mod wire;
mod words;

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use run::Run;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;
use wire::{Body, respond_json};

const MAX_TURNS: u64 = 5_000_000;
/// So that a client with one connection can have all its conversations under way.
const AMPLE_STREAMS: u32 = 1000;
const USUAL_STREAMS: u32 = 100;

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
            run.http2_requests += u64::from(head.version == hyper::Version::HTTP_2);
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
                "http2_requests": run.http2_requests,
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

fn listen() -> std::io::Result<TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    socket.listen(4096)
}

/// With `tls` it also speaks HTTP/2, with at most that many streams on a connection.
async fn serve(listener: TcpListener, run: Rc<RefCell<Run>>, tls: Option<(TlsAcceptor, u32)>) {
    while let Ok((tcp, _)) = listener.accept().await {
        let _ = tcp.set_nodelay(true);
        run.borrow_mut().connections += 1;
        let run = run.clone();
        let service = service_fn(move |request| handle(run.clone(), request));
        let Some((acceptor, max_streams)) = tls.clone() else {
            // Copying events into one buffer keeps the mock ahead of the fastest driver.
            spawn_local(
                http1::Builder::new()
                    .writev(false)
                    .serve_connection(TokioIo::new(tcp), service),
            );
            continue;
        };
        spawn_local(async move {
            let stream = TokioIo::new(acceptor.accept(tcp).await?);
            let mut builder = auto::Builder::new(tls::OnThisThread);
            builder.http2().max_concurrent_streams(max_streams);
            builder.serve_connection(stream, service).await
        });
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [plain, secure, limited] = [listen()?, listen()?, listen()?];
    let (acceptor, certificate) = tls::acceptor()?;
    let addresses = json!({
        "plain": format!("http://{}/v1", plain.local_addr()?),
        "secure": format!("https://{}/v1", secure.local_addr()?),
        "limited": format!("https://{}/v1", limited.local_addr()?),
        "certificate": certificate,
    });
    println!("{addresses}");
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });
    let run = Rc::new(RefCell::new(Run::new(0)));
    let servers = tokio::task::LocalSet::new();
    servers.spawn_local(serve(plain, run.clone(), None));
    servers.spawn_local(serve(
        secure,
        run.clone(),
        Some((acceptor.clone(), AMPLE_STREAMS)),
    ));
    servers.spawn_local(serve(limited, run, Some((acceptor, USUAL_STREAMS))));
    servers.await;
    Ok(())
}
