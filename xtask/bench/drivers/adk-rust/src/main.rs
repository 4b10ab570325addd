//! adk-rust: an `LlmAgent` behind a `Runner`, with its sessions in memory.

#[path = "../../contract.rs"]
mod contract;

use adk_rust::StreamingMode;
use adk_rust::prelude::*;
use adk_rust::session::{CreateRequest, SessionService};
use contract::{Args, Checksum, INSTRUCTIONS, JOB_ROUNDS, TOOLS};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

macro_rules! arguments {
    ($($name:ident { $($field:ident: $kind:ty),+ })+) => {
        $(#[derive(Serialize, Deserialize, JsonSchema)]
        struct $name { $($field: $kind),+ })+
    };
}

arguments! {
    Add { a: i64, b: i64 }
    Weather { city: String, days: i64 }
    Search { query: String, limit: i64 }
    Ticket { title: String, body: String, urgent: bool }
    Currency { amount: f64, source: String, target: String }
}

/// The tool at this place in the contract's list.
fn tool<A>(place: usize, run: fn(A) -> Value) -> Arc<FunctionTool>
where
    A: Serialize + DeserializeOwned + JsonSchema + 'static,
{
    let (name, description, _) = TOOLS[place];
    let handler =
        move |_, arguments| async move { Ok(run(serde_json::from_value(arguments).unwrap())) };
    Arc::new(FunctionTool::new(name, description, handler).with_parameters_schema::<A>())
}

async fn work(args: Args, runner: Arc<Runner>, turns: Vec<u64>) -> Checksum {
    let session = args.conversation(turns[0]).to_string();
    let create = CreateRequest {
        app_name: "shop".into(),
        user_id: "user".into(),
        session_id: Some(session.clone()),
        state: Default::default(),
    };
    SessionService::create(&**runner.session_service(), create)
        .await
        .unwrap();
    let mut sum = Checksum::default();
    for turn in turns {
        let prompt = Content::new("user").with_text(contract::prompt(turn));
        let mut events = runner.run_str("user", &session, prompt).await.unwrap();
        let mut k = 0;
        while let Some(event) = events.next().await {
            let reply = event.unwrap().llm_response;
            let parts = reply.content.iter().flat_map(|content| &content.parts);
            for text in parts.filter_map(Part::text) {
                if !text.is_empty() && reply.partial == args.streaming() {
                    k += 1;
                    sum.piece(k, text.as_bytes());
                }
            }
        }
        sum.turns += 1;
    }
    sum
}

fn runner(args: &Args) -> Result<Runner> {
    let config = OpenAICompatibleConfig::new("bench", args.model()).with_base_url(&args.base_url);
    let agent = LlmAgentBuilder::new("shop")
        .instruction(INSTRUCTIONS)
        .model(Arc::new(OpenAICompatible::new(config)?))
        .max_iterations(JOB_ROUNDS as u32 + 2)
        .tool(tool(0, |Add { a, b }| json!(a + b)))
        .tool(tool(1, |it: Weather| json!(it)))
        .tool(tool(2, |Search { query, limit }| {
            json!(contract::page(&query, limit as usize))
        }))
        .tool(tool(3, |it: Ticket| json!(it)))
        .tool(tool(4, |it: Currency| json!(it)))
        .build()?;
    let mode = if args.streaming() {
        StreamingMode::SSE
    } else {
        StreamingMode::None
    };
    Runner::builder()
        .app_name("shop")
        .agent(Arc::new(agent))
        .session_service(Arc::new(InMemorySessionService::new()))
        .run_config(RunConfig::builder().streaming_mode(mode).build())
        .build()
}

fn main() {
    let args = Args::parse(&["paced", "job"]);
    args.block_on(async {
        let runner = Arc::new(runner(&args).unwrap());
        args.run(|turns| work(args.clone(), runner.clone(), turns))
            .await;
    });
}
