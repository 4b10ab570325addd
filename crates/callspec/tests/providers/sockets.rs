//! TLS, HTTP/2, proxies and the pool.

use std::convert::Infallible;
use std::sync::Arc;

use callspec::http::{Body, Client, ResponseBody, http};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, Step};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

use crate::common::*;
use crate::{first_then_ok, on, through};

/// Serves each connection to `address`, and gives the bound address and a way to close each.
pub(crate) async fn listen<F>(
    address: &str,
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> (String, Log<AbortHandle>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind(address).await.unwrap();
    let connections = Log::new();
    let bound = (
        listener.local_addr().unwrap().to_string(),
        connections.clone(),
    );
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            connections.push(tokio::spawn(serve(tcp)).abort_handle());
        }
    });
    bound
}

pub(crate) async fn relay(address: &str, server: &MockProvider) -> (String, Log<AbortHandle>) {
    let target = server.url().split('/').nth(2).unwrap().to_owned();
    let serve = move |mut tcp| {
        let connecting = TcpStream::connect(target.clone());
        async move { copy_bidirectional(&mut tcp, &mut connecting.await?).await }
    };
    listen(address, serve).await
}

/// With its certificate.
pub(crate) fn tls_acceptor(protocol: &str) -> (tokio_rustls::TlsAcceptor, String) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the client uses ring too")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = config
        .with_single_cert(vec![issued.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    (Arc::new(config).into(), issued.cert.pem())
}

/// A server that answers with the HTTP version: its URL, its certificate and its connections.
async fn tls_server(protocol: &str) -> (String, String, Log<AbortHandle>) {
    let (acceptor, certificate) = tls_acceptor(protocol);
    let answer = async |request: http::Request<_>| {
        let body = json!({ "choices": [{ "message": { "content": format!("{:?}", request.version()) } }] });
        Ok::<_, Infallible>(http::Response::new(body.to_string()))
    };
    let serve = move |tcp| {
        let accepting = acceptor.accept(tcp);
        let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
        async move {
            server
                .serve_connection(
                    TokioIo::new(accepting.await?),
                    hyper::service::service_fn(answer),
                )
                .await
        }
    };
    let (address, connections) = listen("127.0.0.1:0", serve).await;
    (format!("https://{address}/v1"), certificate, connections)
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_and_http2_shares_one_connection() -> Result<()> {
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let (url, certificate, connections) = tls_server(protocol).await;
        let agent = through(Client::builder().root_certificates(certificate), &url);
        assert_eq!(
            try_join_all((0..20).map(|_| agent.call("Hi").into_future())).await?,
            [version; 20]
        );
        assert!(protocol != "h2" || connections.all().len() == 1);
        refusal(
            through(Client::builder(), &url).call("Hi").await,
            "to trust a private authority",
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_connect_proxy_sees_its_own_credentials_and_not_the_key() -> Result<()> {
    let ((url, certificate, _), heads) = (tls_server("h2").await, Log::new());
    let log = heads.clone();
    let tunnel = move |tcp| {
        let mut client = BufReader::new(tcp);
        let log = log.clone();
        let mut head = String::new();
        async move {
            while client.read_line(&mut head).await? > 2 {}
            let mut server = TcpStream::connect(head.split(' ').nth(1).unwrap()).await?;
            log.push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut server).await
        }
    };
    let (proxy, _) = listen("127.0.0.1:0", tunnel).await;
    let client = Client::builder()
        .root_certificates(certificate)
        .proxy(format!("http://ana:pw@{proxy}"));
    assert_eq!(through(client, &url).call("Hi").await?, "HTTP/2.0");
    let head = &heads.all()[0];
    assert!(
        head.starts_with("CONNECT 127.0.0.1:")
            && head.contains("Basic YW5hOnB3")
            && !head.contains("secret"),
        "{head}"
    );
    Ok(())
}

#[tokio::test]
async fn proxy_variables_apply_to_all_but_loopback() -> Result<()> {
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    if !in_environment(&[("http_proxy", &format!("http://{address}"))]) {
        return Ok(());
    }
    let proxy = first_then_ok(Step::text("proxied"));
    let local = first_then_ok(Step::text("direct"));
    relay(
        std::env::var("http_proxy")
            .unwrap()
            .trim_start_matches("http://"),
        &proxy,
    )
    .await;
    assert_eq!(on(&local, "ollama").build()?.call("Hi").await?, "direct");
    assert_eq!(
        through(Client::builder(), "http://models.invalid/v1")
            .call("Hi")
            .await?,
        "proxied"
    );
    assert_eq!(
        proxy.requests()[0].path,
        "http://models.invalid/v1/chat/completions"
    );
    Ok(())
}

#[tokio::test]
async fn the_pool_survives_idle_connections_being_closed() -> Result<()> {
    let server = first_then_ok(Step::text("ok"));
    let ((plain, relayed), (secure, certificate, served)) =
        (relay("127.0.0.1:0", &server).await, tls_server("h2").await);
    for (url, connections) in [(format!("http://{plain}"), relayed), (secure, served)] {
        let agent = through(
            Client::builder()
                .retries(0)
                .root_certificates(&*certificate),
            &url,
        );
        for _ in 0..3 {
            agent.call("Hi").await?;
            connections.all().iter().for_each(AbortHandle::abort);
            eventually(|| connections.all().iter().all(AbortHandle::is_finished)).await;
        }
        assert_eq!(connections.all().len(), 3);
    }
    Ok(())
}

#[tokio::test]
async fn agents_share_connections_within_a_runtime_and_outlive_it() -> Result<()> {
    let server = first_then_ok(Step::text("ok"));
    let agents = [
        on(&server, "openai").build()?,
        on(&server, "anthropic").build()?,
    ];
    for runtimes in 1..=2 {
        let agents = agents.clone();
        let use_both = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.block_on(callspec::standalone(async {
                agents[0].call("Hi").await.and(agents[1].call("Hi").await)
            }))
        };
        tokio::task::spawn_blocking(use_both).await.unwrap()?;
        assert_eq!(server.connections(), runtimes);
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_server_is_named() {
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let answer = through(Client::builder().retries(0), &format!("http://{address}"))
        .call("Hi")
        .await;
    assert!(refusal(answer, &format!("{address}: the connection failed")).is_retryable());
}

#[tokio::test]
async fn a_tower_layer_sees_each_attempt() -> Result<()> {
    let tag = tower::util::MapRequestLayer::new(|mut request: http::Request<Body>| {
        request
            .headers_mut()
            .insert("x-team", http::HeaderValue::from_static("blue"));
        request
    });
    let server = first_then_ok(Step::fail("busy"));
    through(
        Client::builder().backoff(millis(1)).layer(tag),
        &server.url(),
    )
    .call("Hi")
    .await?;
    assert_eq!(
        Vec::from_iter(
            server
                .requests()
                .iter()
                .map(|request| &*request.headers["x-team"])
        ),
        ["blue"; 2]
    );
    Ok(())
}

#[tokio::test]
async fn a_layers_body_is_not_polled_after_its_end() -> Result<()> {
    // `unfold` panics if it is.
    let strict = tower::util::MapResponseLayer::new(|response: http::Response<ResponseBody>| {
        response.map(|body| {
            let frames = futures_util::stream::unfold(body, async |mut body| {
                Some((body.frame().await?, body))
            });
            ResponseBody::new(StreamBody::new(frames))
        })
    });
    let client = Client::builder().backoff(millis(1)).layer(strict);
    let server = first_then_ok(Step::fail("busy"));
    let clerk = through(client, &server.url());
    let whole = clerk.call("Hi").await?;
    assert_eq!(clerk.call("Hi").stream().await?, whole);
    assert_eq!(server.requests().len(), 3);
    Ok(())
}
