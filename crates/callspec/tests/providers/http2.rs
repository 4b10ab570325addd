//! Providers that limit their HTTP/2 connections.

use std::sync::Arc;

use callspec::error::BoxError;
use callspec::http::{Client, http};
use callspec::prelude::*;
use futures_util::future::try_join_all;
use tokio::sync::Barrier;

use crate::common::*;
use crate::sockets::{listen, tls_acceptor};
use crate::through;

#[derive(Clone)]
struct Provider {
    max_streams: u32,
    /// It sends GOAWAY after this many.
    requests_per_connection: usize,
    /// It refuses the stream of each request whose number on its connection is a multiple.
    refuses_every: usize,
    /// No request is answered before this many are under way.
    gate: Arc<Barrier>,
    answered: Log<()>,
}

impl Provider {
    fn new() -> Self {
        Self {
            max_streams: 100,
            requests_per_connection: usize::MAX,
            refuses_every: usize::MAX,
            gate: Arc::new(Barrier::new(1)),
            answered: Log::new(),
        }
    }

    /// Has `callers` make `rounds` calls each, with no retries. Returns how many connections that took.
    async fn take(&self, callers: usize, rounds: usize) -> Result<usize> {
        let (acceptor, certificate) = tls_acceptor("h2");
        let provider = self.clone();
        let serve = move |tcp: tokio::net::TcpStream| {
            let (acceptor, provider) = (acceptor.clone(), provider.clone());
            async move {
                tcp.set_nodelay(true)?;
                let mut tls = acceptor.accept(tcp).await?;
                provider.serve(&mut tls).await?;
                // It lingers, as real servers do. Closing a socket with unread requests would reset
                // it, and the client might never see the GOAWAY.
                tokio::io::copy(tls.get_mut().0, &mut tokio::io::sink()).await?;
                Ok::<_, BoxError>(())
            }
        };
        let (address, connections) = listen("127.0.0.1:0", serve).await;
        let client = Client::builder().root_certificates(certificate).retries(0);
        let agent = through(client, &format!("https://{address}/v1"));
        let caller = async |_| {
            for _ in 0..rounds {
                assert_eq!(agent.call("Hi").isolated().await?, "ok");
            }
            Ok::<_, Error>(())
        };
        let calls = tokio::time::timeout(SECOND * 60, try_join_all((0..callers).map(caller)));
        calls.await.expect("calls wait for each other")?;
        assert_eq!(self.answered.all().len(), callers * rounds);
        Ok(connections.all().len())
    }

    async fn serve(
        self,
        io: &mut tokio_rustls::server::TlsStream<tokio::net::TcpStream>,
    ) -> Result<(), BoxError> {
        let mut builder = h2::server::Builder::new();
        builder.max_concurrent_streams(self.max_streams);
        let mut connection = builder.handshake::<_, &[u8]>(io).await?;
        let mut count = 0;
        while let Some((request, mut reply)) = connection.accept().await.transpose()? {
            count += 1;
            if count % self.refuses_every == 0 {
                reply.send_reset(h2::Reason::REFUSED_STREAM);
                continue;
            }
            if count == self.requests_per_connection {
                connection.graceful_shutdown();
            }
            let provider = self.clone();
            tokio::spawn(async move {
                let mut body = request.into_body();
                while body.data().await.transpose()?.is_some() {}
                provider.gate.wait().await;
                provider.answered.push(());
                let answer = br#"{"choices":[{"message":{"content":"ok"}}]}"#;
                reply
                    .send_response(http::Response::new(()), false)?
                    .send_data(answer, true)
            });
        }
        Ok(())
    }
}

#[tokio::test]
async fn calls_past_the_limit_of_streams_get_more_connections() -> Result<()> {
    let provider = Provider {
        max_streams: 10,
        gate: Arc::new(Barrier::new(100)),
        ..Provider::new()
    };
    assert_eq!(provider.take(100, 1).await?, 10);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_goaway_leaves_unprocessed_is_sent_again_and_nothing_else() -> Result<()> {
    let provider = Provider {
        requests_per_connection: 50,
        ..Provider::new()
    };
    assert!(provider.take(100, 30).await? > 10);
    Ok(())
}

#[tokio::test]
async fn a_refused_stream_is_sent_again() -> Result<()> {
    let provider = Provider {
        refuses_every: 3,
        ..Provider::new()
    };
    assert_eq!(provider.take(50, 1).await?, 1);
    Ok(())
}
