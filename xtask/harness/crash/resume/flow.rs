//! Five phases with parallel calls and side effects. It reports, as `verb what` lines: `paid` when
//! a model is asked, `ran` when an effect happens, and `got` once the flow has a result, which is
//! after that is journalled.

use std::sync::Arc;
use std::time::Duration;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

pub(crate) type Report = Arc<dyn Fn(String) + Send + Sync>;

#[data]
struct Job {
    name: String,
}

fn jitter() -> Duration {
    Duration::from_millis(fastrand::u64(..12))
}

async fn effect(report: Report, name: String) -> String {
    report(format!(
        "ran {name} {}",
        Scope::current().idempotency_key().unwrap_or_default()
    ));
    tokio::time::sleep(jitter()).await;
    format!("{name}-done")
}

pub(crate) fn runner(report: Report, repeatable: bool) -> Result<Runner> {
    let paid = report.clone();
    let got = report.clone();
    let ran = report.clone();
    let engine = ScriptedEngine::from_fn(move |sent| {
        let prompt = sent.prompt();
        let result = sent.tool_result();
        let name = prompt.split(' ').next().unwrap_or_default();
        paid(format!("paid {name}/model{}", u8::from(result.is_some())));
        let job = |part| json!({ "name": format!("{name}/{part}") });
        let calls = || Step::call("act", job("x")).and_call("act", job("y"));
        result
            .map_or_else(calls, |result| Step::text(format!("({prompt} {result})")))
            .after(jitter())
    });
    let act = FunctionTool::new("act", "Act.", move |Job { name }| {
        let acting = effect(ran.clone(), name);
        async { Ok(acting.await) }
    });
    let worker = agent("Worker")
        .engine(engine)
        .tool(if repeatable { act.repeatable() } else { act })
        .hook(move |hook| {
            match hook {
                Hook::ToolEnd { result, .. } => {
                    got(format!("got {}", result.text.trim_end_matches("-done")))
                }
                Hook::ModelEnd { completion, .. } => {
                    let call = completion.item.tool_calls().next().map(|call| {
                        call.arguments
                            .replace("{\"name\":\"", "")
                            .replace("/x\"}", "/model0")
                    });
                    let answer = || {
                        format!(
                            "{}/model1",
                            completion.item.text()[1..]
                                .split(' ')
                                .next()
                                .unwrap_or_default()
                        )
                    };
                    got(format!("got {}", call.unwrap_or_else(answer)));
                }
                _ => {}
            }
            async { Ok(()) }
        });
    let worker = worker.build()?;
    Ok(Runner::flow(move |message| {
        flow(worker.clone(), report.clone(), repeatable, message)
    }))
}

async fn flow(worker: Agent, report: Report, repeatable: bool, turn: String) -> Result<String> {
    let call = |name: &str, about: &str| worker.call(format!("{turn}/{name} {}", about.len()));
    let plan = phase("Plan", call("plan", "")).await?;
    // Which of the two second calls comes first differs from run to run.
    let branch = async |name: &str| call(&format!("{name}2"), &call(name, &plan).await?).await;
    let (a, b) = phase("Research", async { try_join!(branch("a"), branch("b")) }).await?;
    let booking = step("book", async {
        Ok(effect(report.clone(), format!("{turn}/book")).await)
    });
    let booked = phase(
        "Book",
        if repeatable {
            booking.repeatable()
        } else {
            booking
        },
    )
    .await?;
    report(format!("got {turn}/book"));
    let review = async {
        try_join!(
            callspec::spawn(call("c", &a).snapshot()),
            phase("Inner", call("d", &b))
        )
    };
    let (c, d) = phase("Review", review).await?;
    phase(
        "Answer",
        worker.call(format!("{turn}/answer {a} {b} {booked} {c} {d}")),
    )
    .persist()
    .await
}
