//! rig: `AgentBuilder`, `#[rig_tool]`, `prompt`, `prompt().stream()` and `chat`.

#[path = "../../contract.rs"]
mod contract;

use std::sync::Arc;

use contract::{Args, Checksum, HISTORY_LEN, INSTRUCTIONS, JOB_ROUNDS};
use futures::StreamExt;
use rig::agent::MultiTurnStreamItem;
use rig::completion::Message;
use rig::providers::openai::OpenAIConfig;
use rig::streaming::{Item, StreamEvent};
use rig::tool::ToolExecutionError;
use rig::{Agent, AgentBuilder, rig_tool};

#[rig_tool(description = "Add two integers and return the sum.")]
fn add(a: i64, b: i64) -> Result<i64, ToolExecutionError> {
    Ok(a + b)
}

#[rig_tool(description = "Get the weather forecast for a city.")]
fn get_weather(city: String, days: i64) -> Result<String, ToolExecutionError> {
    Ok(format!("{city}: sunny for {days} days"))
}

#[rig_tool(description = "Search the help pages for a phrase.")]
fn search_docs(query: String, limit: i64) -> Result<String, ToolExecutionError> {
    Ok(contract::page(&query, limit as usize))
}

#[rig_tool(description = "Open a support ticket and return its id.")]
fn create_ticket(title: String, body: String, urgent: bool) -> Result<String, ToolExecutionError> {
    Ok(format!("{title} {body} {urgent}"))
}

#[rig_tool(description = "Convert an amount between two currencies.")]
fn convert_currency(
    amount: f64,
    source: String,
    target: String,
) -> Result<String, ToolExecutionError> {
    Ok(format!("{amount} {source} in {target}"))
}

async fn work(args: Arc<Args>, agent: Arc<Agent>, turns: Vec<u64>) -> Checksum {
    let mut history: Vec<Message> = (0..if args.workload == "history" {
        HISTORY_LEN
    } else {
        0
    })
        .map(|k| (k, contract::history_text(k)))
        .map(|(k, text)| {
            if k % 2 == 0 {
                Message::user(text)
            } else {
                Message::assistant(text)
            }
        })
        .collect();
    let mut sum = Checksum::default();
    for turn in turns {
        let prompt = contract::prompt(turn);
        if args.streaming() {
            let mut run = agent.prompt(prompt);
            if args.is_real() {
                run = run.history(std::mem::take(&mut history));
            }
            let mut stream = run.stream();
            let mut k = 0;
            while let Some(item) = stream.next().await {
                match item.unwrap() {
                    MultiTurnStreamItem::StreamAssistantItem(Item::Event(StreamEvent::Text {
                        text,
                        ..
                    })) if !text.is_empty() => {
                        k += 1;
                        sum.piece(k, text.as_bytes());
                    }
                    // A conversation has two turns, so these are all that the next one needs.
                    MultiTurnStreamItem::FinalResponse(response) if args.is_real() => {
                        history = response.messages().to_vec()
                    }
                    _ => {}
                }
            }
        } else {
            // Boxed, so that the streams of `hold` are not charged for these futures.
            let response = if history.is_empty() {
                Box::pin(agent.prompt(prompt).run()).await
            } else {
                Box::pin(agent.chat(prompt, &mut history)).await
            };
            history.truncate(HISTORY_LEN);
            sum.piece(1, response.unwrap().output().as_bytes());
        }
        sum.turns += 1;
    }
    sum
}

fn main() {
    let args = Arc::new(Args::parse(&[
        "tool", "stream", "history", "hold", "paced", "job",
    ]));
    args.block_on(run(&args));
}

async fn run(args: &Arc<Args>) {
    let model = OpenAIConfig::new("bench")
        .with_base_url(&args.base_url)
        .client()
        .chat(args.model());
    let builder = AgentBuilder::new(model)
        .preamble(INSTRUCTIONS)
        .default_max_turns(JOB_ROUNDS + 2);
    let agent = Arc::new(if !args.has_tools() {
        builder.build()
    } else {
        builder
            .tool(Add)
            .tool(GetWeather)
            .tool(SearchDocs)
            .tool(CreateTicket)
            .tool(ConvertCurrency)
            .build()
    });
    args.run(|turns| work(args.clone(), agent.clone(), turns))
        .await;
}
