//! An agent between two guardrails: another agent screens the question, and a plain function checks
//! the answer.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::ModelOptions;
use callspec_examples::terminal::print;
use clap::Parser;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    #[arg(default_value = "How long do I boil an egg?")]
    message: String,
}

#[data]
struct Screening {
    is_about_cooking: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(ask(Options::parse())).await
}

async fn ask(Options { model, message }: Options) -> Result<()> {
    let screener = model
        .agent("Screener")
        .instructions("Judge the message's subject.")
        .output::<Screening>()
        .build()?;
    let on_topic = Guardrail::input("on topic", move |prompt| {
        let screening = screener.call(prompt).silent();
        async {
            Ok(if screening.await?.is_about_cooking {
                Verdict::Pass
            } else {
                Verdict::reject("it is not about cooking")
            })
        }
    });
    let no_links = Guardrail::output("no links", async |answer| {
        Ok(if answer.contains("://") {
            Verdict::reject("it has a link")
        } else {
            Verdict::Pass
        })
    });

    let chef = model
        .agent("Chef")
        .instructions("Answer briefly.")
        .guardrail(on_topic)
        .guardrail(no_links)
        .build()?;
    print(&format!("{}\n", chef.call(message).await?));
    Ok(())
}
