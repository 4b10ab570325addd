use callspec::serve::serve_app;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn idle_connections_give_way_and_a_stream_does_not() -> Result<()> {
    // The limit on files is the whole process's.
    if !in_environment::<str>(&[]) {
        return Ok(());
    }
    let usual = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(100),
            ..usual
        },
    )
    .unwrap();
    let (listener, page) = listen("/chat").await;
    let chat = AiSdk::new(Runner::agent(&echo().0), user);
    let app = axum::Router::new().nest_service("/chat", chat);
    tokio::spawn(serve_app(listener, app, std::future::pending()));
    let stream = page.post(message("1", "hang")).await;
    setrlimit(Resource::Nofile, usual).unwrap();

    let address = page.url.split('/').nth(2).unwrap();
    let mut idle = Vec::new();
    for number in 0..120 {
        idle.push(TcpStream::connect(address).await?);
        if number % 2 == 0 {
            idle[number].write_all(b"GET / HT").await?;
        }
    }
    let stopped =
        tokio::time::timeout(SECOND * 20, page.send("POST", "/t/stop", Value::Null)).await;
    assert_eq!(stopped.unwrap().status(), 204);
    assert_eq!(Chunks::of(stream).await.text(), "so far");
    let is_closed = |tcp: &&TcpStream| {
        !tcp.try_read(&mut [0; 64])
            .is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
    };
    eventually(|| idle.iter().filter(is_closed).count() >= 70).await;
    Ok(())
}

#[tokio::test]
async fn a_stream_that_never_ends_does_not_hold_up_a_shutdown() -> Result<()> {
    let (listener, page) = listen("/chat").await;
    let chat = AiSdk::new(Runner::agent(&echo().0), user);
    let app = axum::Router::new().nest_service("/chat", chat);
    let (signal, shutdown) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(serve_app(listener, app, async { drop(shutdown.await) }));
    let _watching = read_until(page.post(message("1", "hang")).await, "far").await;

    tokio::time::pause();
    drop(signal);
    assert!(tokio::time::timeout(SECOND * 11, serving).await.is_ok());
    Ok(())
}
