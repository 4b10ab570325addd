//! Free text in, a Rust value out.

use std::process::ExitCode;

use callspec::prelude::*;
use callspec_examples::ModelOptions;
use callspec_examples::terminal::print;
use clap::Parser;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    #[arg(default_value = "Two kettles and a toaster, please. Send them to Porto.")]
    text: String,
}

#[data]
struct Order {
    lines: Vec<Line>,
    delivery: Delivery,
}

#[data]
struct Line {
    /// In the singular.
    product: String,
    quantity: u32,
}

#[data]
enum Delivery {
    Pickup,
    Ship { city: String },
}

#[tokio::main]
async fn main() -> ExitCode {
    callspec_examples::run(extract(Options::parse())).await
}

async fn extract(Options { model, text }: Options) -> Result<()> {
    let clerk = model
        .agent("Clerk")
        .instructions("Write down the order.")
        .output::<Order>()
        .build()?;
    let Order { lines, delivery } = clerk.call(text).await?;
    lines
        .iter()
        .for_each(|Line { product, quantity }| print(&format!("{quantity} × {product}\n")));
    match delivery {
        Delivery::Pickup => print("for pickup\n"),
        Delivery::Ship { city } => print(&format!("to {city}\n")),
    }
    Ok(())
}
