//! Sends the spans of one scripted turn to the collector at `OTEL_EXPORTER_OTLP_ENDPOINT`, by
//! default `http://localhost:4318`: `cargo run -p otlp`.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::trace::SdkTracerProvider;
use opentelemetry_sdk::trace::span_processor_with_async_runtime::BatchSpanProcessor;
use opentelemetry_sdk::{Resource, runtime};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Say where an order is.
#[tool]
async fn track(order: u32) -> String {
    format!("Order {order} is in Lyon.")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpJson)
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter, runtime::Tokio).build())
        .with_resource(Resource::builder().with_service_name("shop").build())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("callspec"));
    tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target("callspec", LevelFilter::INFO)))
        .init();

    let engine = ScriptedEngine::new([
        Step::call("track", json!({ "order": 7 })),
        Step::text("It is in Lyon."),
    ]);
    let clerk = agent("Clerk")
        .engine(engine)
        .model("script")
        .tool(track().read_only())
        .build()?;
    let runner = Runner::flow(move |message| phase("Answer", clerk.call(message)).persist());
    println!(
        "{}",
        runner.run("customer-1", "Where is order 7?").await?.output
    );

    provider.force_flush()?;
    Ok(provider.shutdown()?)
}
