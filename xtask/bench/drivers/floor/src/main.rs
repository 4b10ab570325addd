//! The limit, not a framework: one hyper connection for each worker, request bytes built once,
//! and replies scanned for the few bytes needed. No JSON parser, TLS, pool, timeout or retry.
//! With `BENCH_PARSE` set, replies and deltas go through serde_json instead of being scanned.

#[path = "../../contract.rs"]
mod contract;
mod parsed;
#[path = "../../wire.rs"]
mod wire;

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use contract::{Args, Checksum};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use memchr::memmem::Finder;
use rusqlite::Connection;
use wire::{between, prefix, tool_messages};

/// A request body of a shared prefix and a tail, sent without copying either.
struct Parts(std::array::IntoIter<Bytes, 2>);

impl Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|part| part.len() as u64).sum())
    }
}

struct Floor {
    args: Args,
    host: HeaderValue,
    /// The request up to the turn's own messages.
    prefix: Bytes,
    content: Finder<'static>,
    db: Option<Connection>,
    parse: bool,
}

fn open_db() -> Connection {
    let db = Connection::open(std::env::var("BENCH_DB").expect("BENCH_DB")).unwrap();
    let sync = std::env::var("BENCH_SYNCHRONOUS").unwrap_or("NORMAL".into());
    db.execute_batch(&format!(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous={sync};
         CREATE TABLE turns(turn INTEGER PRIMARY KEY, messages TEXT NOT NULL)"
    ))
    .unwrap();
    eprintln!("note: journal_mode=wal synchronous={sync}; one read and one commit a turn");
    db
}

/// The two messages that send back the tool call in `reply` and its result.
fn run_tool(reply: &[u8]) -> String {
    let calls = between(reply, r#""tool_calls":["#, b']');
    let id = between(calls.as_bytes(), r#""id":""#, b'"');
    let a: u64 = between(calls.as_bytes(), r#"\"a\":"#, b',')
        .parse()
        .unwrap();
    let b: u64 = between(calls.as_bytes(), r#"\"b\":"#, b'}')
        .parse()
        .unwrap();
    tool_messages(calls, id, a + b)
}

impl Floor {
    async fn post(&self, http: &mut SendRequest<Parts>, tail: String) -> Incoming {
        let request = Request::post(Uri::from_static("/v1/chat/completions"))
            .header(HOST, self.host.clone())
            .header(AUTHORIZATION, HeaderValue::from_static("Bearer bench"))
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .body(Parts([self.prefix.clone(), tail.into()].into_iter()))
            .unwrap();
        http.ready().await.unwrap();
        let response = http.send_request(request).await.unwrap();
        assert!(response.status().is_success());
        response.into_body()
    }

    async fn tool_turn(&self, http: &mut SendRequest<Parts>, turn: u64, sum: &mut Checksum) {
        let mut past = String::new();
        if let Some(db) = &self.db {
            let first = turn - turn.saturating_sub(1) % contract::CONVERSATION_TURNS;
            let mut select = db
                .prepare_cached("SELECT messages FROM turns WHERE turn >= ? AND turn < ?")
                .unwrap();
            let mut rows = select.query([first, turn]).unwrap();
            while let Some(row) = rows.next().unwrap() {
                past += row.get_ref(0).unwrap().as_str().unwrap();
            }
        }
        let user = format!(
            r#",{{"role":"user","content":"{}"}}"#,
            contract::prompt(turn)
        );
        let reply = self
            .post(http, [&past, &user, "]}"].concat())
            .await
            .collect()
            .await
            .unwrap()
            .to_bytes();
        let call = if self.parse {
            parsed::run_tool(&reply)
        } else {
            run_tool(&reply)
        };
        let reply = self
            .post(http, [&past, &user, &call, "]}"].concat())
            .await
            .collect()
            .await
            .unwrap()
            .to_bytes();
        let answer = if self.parse {
            parsed::answer(&reply)
        } else {
            between(&reply, r#""content":""#, b'"').into()
        };
        if let Some(db) = &self.db {
            let messages = format!(r#"{user}{call},{{"role":"assistant","content":"{answer}"}}"#);
            db.prepare_cached("INSERT INTO turns VALUES (?, ?)")
                .unwrap()
                .execute((turn, messages))
                .unwrap();
        }
        sum.piece(1, answer.as_bytes());
    }

    async fn stream_turn(&self, http: &mut SendRequest<Parts>, turn: u64, sum: &mut Checksum) {
        let tail = format!(
            r#",{{"role":"user","content":"{}"}}]}}"#,
            contract::prompt(turn)
        );
        let mut body = self.post(http, tail).await;
        let (mut partial, mut text, mut k) = (Vec::new(), Vec::new(), 0);
        while let Some(frame) = body.frame().await {
            let data = frame.unwrap().into_data().unwrap();
            // A frame is one event, or a part of one where a read ended inside it.
            let event: &[u8] = if partial.is_empty() && data.ends_with(b"\n\n") {
                &data
            } else {
                partial.extend_from_slice(&data);
                if !partial.ends_with(b"\n\n") {
                    continue;
                }
                &partial
            };
            if self.parse {
                if let Some(text) = parsed::delta(event) {
                    k += 1;
                    sum.piece(k, text.as_bytes());
                }
            } else if let Some(at) = self.content.find(event) {
                wire::unescape(&event[at + self.content.needle().len()..], &mut text);
                if !text.is_empty() {
                    k += 1;
                    sum.piece(k, &text);
                }
            }
            partial.clear();
        }
    }

    async fn work(self: Rc<Self>, turns: impl Iterator<Item = u64>) -> Checksum {
        let tcp = tokio::net::TcpStream::connect(self.host.to_str().unwrap())
            .await
            .unwrap();
        tcp.set_nodelay(true).unwrap();
        let (mut http, connection) = handshake(TokioIo::new(tcp)).await.unwrap();
        tokio::task::spawn_local(connection);
        let mut sum = Checksum::default();
        for turn in turns {
            if self.args.streaming() {
                self.stream_turn(&mut http, turn, &mut sum).await;
            } else {
                self.tool_turn(&mut http, turn, &mut sum).await;
            }
            sum.turns += 1;
        }
        sum
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse(&["tool", "stream", "history", "hold", "sqlite"]);
    let url: Uri = args.base_url.parse().unwrap();
    let floor = Rc::new(Floor {
        host: url.authority().unwrap().as_str().parse().unwrap(),
        prefix: prefix(&args),
        content: Finder::new(r#""content":""#),
        parse: std::env::var_os("BENCH_PARSE").is_some(),
        db: (args.workload == "sqlite").then(open_db),
        args,
    });
    let run = async {
        let mut sum = floor.clone().work(0..1).await;
        let workers: Vec<_> = (0..floor.args.workers())
            .map(|w| tokio::task::spawn_local(floor.clone().work(floor.args.share(w))))
            .collect();
        for worker in workers {
            sum.merge(worker.await.unwrap());
        }
        println!("{}", sum.line());
    };
    tokio::task::LocalSet::new().run_until(run).await;
}
