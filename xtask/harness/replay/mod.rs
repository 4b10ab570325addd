//! Recorded provider traffic, played through the real engines over a loopback socket.

mod expect;
mod follow_up;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use callspec::BoxFuture;
use callspec::engine::{
    AnthropicEngine, ChatEngine, Completion, Engine, GeminiEngine, Quirks, Request, ResponsesEngine,
};
use callspec::http::{Client, Endpoint};
use callspec::prelude::{Error, History, agent};
use callspec::testkit::{MockProvider, MockResponse};
use serde::Deserialize;
use serde_json::Value;

use crate::Tally;

/// Whole, then in pieces of up to 3, 17 and 300 bytes.
const SPLITS: [Option<u64>; 4] = [None, Some(0), Some(1), Some(2)];

/// Play recorded provider traffic through the engines
#[derive(clap::Args)]
pub(crate) struct Options {
    /// A folder of recordings, searched to any depth
    dir: PathBuf,
    /// Also check that each next request carries the ids and signatures that the recorded one did,
    /// in its order
    #[arg(long)]
    follow_ups: bool,
}

#[derive(Deserialize)]
struct Recording {
    exchanges: Vec<Exchange>,
}

#[derive(Deserialize)]
struct Exchange {
    path: String,
    #[serde(default)]
    request: Value,
    status: u16,
    content_type: String,
    body: String,
    expect: Value,
}

pub(crate) async fn run(options: Options) -> Result<Tally> {
    let mut files = Vec::new();
    let mut tally = Tally::default();
    let stage = Stage::new()?;
    find_recordings(&options.dir, &mut files)
        .with_context(|| format!("cannot read {}", options.dir.display()))?;
    if files.is_empty() {
        bail!("there is no .json file under {}", options.dir.display());
    }
    files.sort();
    for file in files {
        let name = file.strip_prefix(&options.dir).unwrap_or(&file).display();
        let exchanges = match read(&file) {
            Ok(recording) => recording.exchanges,
            Err(error) => {
                tally.record(name, Err(error));
                continue;
            }
        };
        for (at, exchange) in exchanges.iter().enumerate() {
            let mut outcome = stage.check_reply(exchange).await;
            if let (Ok(()), Some(next), true) =
                (&outcome, exchanges.get(at + 1), options.follow_ups)
            {
                outcome = follow_up::check(&stage, exchange, next).await;
            }
            tally.record(format_args!("{name}, exchange {}", at + 1), outcome);
        }
    }
    Ok(tally)
}

fn find_recordings(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if path.metadata()?.is_dir() {
        return path
            .read_dir()?
            .try_for_each(|entry| find_recordings(&entry?.path(), files));
    }
    files.extend(
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
            .then(|| path.to_owned()),
    );
    Ok(())
}

fn read(file: &Path) -> Result<Recording> {
    serde_json::from_str(std::fs::read_to_string(file)?.trim_start_matches('\u{feff}'))
        .context("it is not a recording")
}

/// A server that plays whatever it was last given.
struct Stage {
    server: MockProvider,
    cue: Arc<Mutex<(Option<MockResponse>, Value)>>,
    client: Client,
}

/// Keeps an engine's result, and ends the call there.
struct Tap(
    Arc<dyn Engine>,
    Arc<Mutex<Option<callspec::Result<Completion>>>>,
);

impl Engine for Tap {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, callspec::Result<Completion>> {
        Box::pin(async move {
            let result = self.0.respond(request).await;
            *self.1.lock().unwrap() = Some(result);
            Err(Error::other("tapped"))
        })
    }
}

/// One exchange as the engine saw it.
struct Played {
    result: callspec::Result<Completion>,
    streamed_text: String,
    request: Value,
}

impl Stage {
    fn new() -> Result<Self> {
        let cue = Arc::new(Mutex::new((None, Value::Null)));
        let shared = cue.clone();
        let server = MockProvider::from_fn(move |request| {
            let (response, received) = &mut *shared.lock().unwrap();
            *received = request.body.clone();
            response
                .clone()
                .unwrap_or_else(|| MockResponse::json("").status(500))
        });
        Ok(Self {
            server,
            cue,
            client: Client::builder().retries(0).build()?,
        })
    }

    async fn check_reply(&self, exchange: &Exchange) -> Result<()> {
        for split in SPLITS {
            let played = self.play(exchange, split, History::new()).await?;
            let how = || split.map_or("whole".into(), |seed| format!("split with seed {seed}"));
            expect::compare(exchange, &played).with_context(how)?;
        }
        Ok(())
    }

    async fn play(
        &self,
        exchange: &Exchange,
        split: Option<u64>,
        history: History,
    ) -> Result<Played> {
        let response = MockResponse::new(&exchange.content_type, exchange.body.clone())
            .status(exchange.status);
        self.cue.lock().unwrap().0 = Some(split.into_iter().fold(response, MockResponse::split));
        let endpoint = Endpoint::new(self.server.url()).client(self.client.clone());
        let engine: Arc<dyn Engine> = match exchange.path.as_str() {
            path if path.contains("/chat/completions") => {
                Arc::new(ChatEngine::new(endpoint, Quirks::COMPATIBLE)?)
            }
            path if path.contains("/responses") => Arc::new(ResponsesEngine::new(endpoint)?),
            path if path.contains("/messages") || path.contains("awPredict") => {
                Arc::new(AnthropicEngine::new(endpoint)?)
            }
            path if path.contains("enerateContent") => Arc::new(GeminiEngine::new(endpoint)?),
            path => bail!("the path {path} belongs to no known protocol"),
        };
        let result = Arc::default();
        let call = agent("Replay")
            .engine(Tap(engine, Arc::clone(&result)))
            .model("recorded")
            .build()?
            .call("Go on.");
        let mut events = if exchange.is_stream() {
            call.stream()
        } else {
            call
        }
        .history(history)
        .events();
        let mut streamed_text = String::new();
        while let Some(event) = events.next().await {
            if let callspec::EventKind::TextDelta { text, .. } = event.kind {
                streamed_text += &text;
            }
        }
        let result = result
            .lock()
            .unwrap()
            .take()
            .context("the engine was not asked")?;
        Ok(Played {
            result,
            streamed_text,
            request: self.cue.lock().unwrap().1.take(),
        })
    }
}

impl Exchange {
    fn is_stream(&self) -> bool {
        self.content_type.contains("event-stream")
            || self.request["stream"] == true && !self.content_type.contains("json")
    }
}
