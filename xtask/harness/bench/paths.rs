//! One call at a time through each engine, on inputs of the usual size and of ten times that.

use std::time::Duration;

use anyhow::{Result, ensure};
use callspec::engine::{AnthropicEngine, ChatEngine, GeminiEngine, Quirks, ResponsesEngine};
use callspec::http::Endpoint;
use callspec::prelude::*;
use callspec::testkit::Step;

use super::provider::{Provider, Wire};
use super::{heading, usage};

const PROSE: &str = "Your parcel left today. ";
const SCRIPTS: &str = "荷物は今日 أرسلت الطرد 📦ушла ";
const ESCAPES: &str = "\"a\\b\"\n \t{\"c\":\"d\"}\n \\\\\u{1b}[0m\r\n <\"\"> ";

type Dialect = fn(AgentBuilder, Endpoint) -> callspec::Result<AgentBuilder>;

const DIALECTS: [Dialect; 4] = [
    |agent, endpoint| Ok(agent.engine(ChatEngine::new(endpoint, Quirks::OPENAI)?)),
    |agent, endpoint| Ok(agent.engine(ResponsesEngine::new(endpoint)?)),
    |agent, endpoint| Ok(agent.engine(AnthropicEngine::new(endpoint)?)),
    |agent, endpoint| Ok(agent.engine(GeminiEngine::new(endpoint)?)),
];

#[derive(Default)]
struct Case {
    answer: String,
    is_streamed: bool,
    tools: usize,
    /// With any, the model calls a tool first.
    argument_bytes: usize,
    messages: usize,
    image_bytes: usize,
    wire: Wire,
}

#[data]
struct Note {
    /// What to keep.
    text: String,
}

/// It is given 1 or 10.
type Scaled = fn(usize) -> Case;

const CASES: [(&str, Scaled); 10] = [
    ("a tool round with 20 / 200 tools", |size| Case {
        tools: 20 * size,
        ..round()
    }),
    ("a tool round after 200 / 2,000 messages", |size| Case {
        messages: 200 * size,
        ..round()
    }),
    ("the same over TLS and HTTP/2", |size| Case {
        messages: 200 * size,
        wire: secure(),
        ..round()
    }),
    ("500 / 5,000 deltas", |size| stream(PROSE, 500 * size)),
    ("the same over TLS and HTTP/2", |size| Case {
        wire: secure(),
        ..stream(PROSE, 500 * size)
    }),
    ("the same, not ASCII", |size| stream(SCRIPTS, 500 * size)),
    ("the same, full of escapes", |size| {
        stream(ESCAPES, 500 * size)
    }),
    ("20 / 200 deltas, 1 ms apart", |size| Case {
        wire: Wire {
            pace: Duration::from_millis(1),
            secure: false,
        },
        ..stream(PROSE, 20 * size)
    }),
    ("an image of 1 / 10 MB", |size| Case {
        image_bytes: 1_000_000 * size,
        argument_bytes: 0,
        ..round()
    }),
    ("0.1 / 1 MB of streamed arguments", |size| Case {
        argument_bytes: 100_000 * size,
        is_streamed: true,
        ..round()
    }),
];

fn round() -> Case {
    Case {
        answer: PROSE.into(),
        tools: 1,
        argument_bytes: 50,
        ..Case::default()
    }
}

fn stream(four_words: &str, deltas: usize) -> Case {
    Case {
        answer: four_words.repeat(deltas / 4),
        is_streamed: true,
        ..Case::default()
    }
}

fn secure() -> Wire {
    Wire {
        secure: true,
        ..Wire::default()
    }
}

pub(super) async fn run() -> Result<()> {
    heading(&[
        "CPU µs for a call",
        "Chat Completions",
        "Responses",
        "Anthropic",
        "Gemini",
    ]);
    for (name, case) in CASES {
        let mut cells = Vec::new();
        for dialect in DIALECTS {
            cells.push(format!(
                "{:.0} / {:.0}",
                case(1).cost(dialect).await?,
                case(10).cost(dialect).await?
            ));
        }
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

impl Case {
    async fn cost(&self, dialect: Dialect) -> Result<f64> {
        let text = PROSE.repeat(self.argument_bytes / PROSE.len());
        let call = (!text.is_empty()).then(|| Step::call("keep_0", json!({ "text": text })));
        let provider = Provider::start(
            call.into_iter().chain([Step::text(&self.answer)]).collect(),
            self.wire,
        )?;
        let keep = |n| {
            FunctionTool::new(
                format!("keep_{n}"),
                "Keep a note.",
                async |Note { text }| Ok(text.len()),
            )
            .read_only()
        };
        let clerk = dialect(
            agent("Clerk")
                .model("bench")
                .tools((0..self.tools).map(keep)),
            provider.endpoint.clone(),
        )?
        .build()?;

        let message = |n: usize| [Item::user, Item::assistant][n % 2](PROSE.repeat(20));
        let history = History::from_iter((0..self.messages).map(message));
        let image =
            Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(self.image_bytes));
        usage::thread_micros(async || {
            let picture = (!image.is_empty()).then(|| Media::bytes("image/png", &image));
            let call = clerk
                .call(picture.into_iter().fold(Item::user(PROSE), Item::with))
                .history(&history);
            let (answer, kept) = if self.is_streamed {
                read(call).await?
            } else {
                whole(call.detailed().await?)
            };
            ensure!(
                answer == self.answer && kept == text.len(),
                "the call has a wrong result"
            );
            Ok(())
        })
        .await
    }
}

async fn read(call: callspec::Call) -> Result<(String, usize)> {
    let mut events = call.stream().events();
    let mut shown = String::new();
    while let Some(event) = events.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            shown += &text;
        }
    }
    Ok((shown, whole(events.finish().await?).1))
}

/// The answer, and the length of the note that the tool was given.
fn whole(reply: Reply) -> (String, usize) {
    let kept = reply
        .items
        .iter()
        .flat_map(Item::tool_results)
        .filter_map(|result| result.text.parse::<usize>().ok())
        .sum();
    (reply.output, kept)
}
