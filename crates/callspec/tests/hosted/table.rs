//! The table of models.

use std::path::Path;

use callspec::Prices;
use callspec::models::{self, Model, find};

use super::*;

#[test]
fn a_name_finds_its_model_its_variant_or_its_family() {
    let known = |name| find("any", name).unwrap();
    for (name, same) in [
        ("claude-haiku-4-5-20251001", "claude-haiku-4-5"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("GPT-5.4-mini-2026-03-17", "gpt-5.4-mini"),
        ("models/gemini-3.8-flash", "gemini-3.8-flash"),
    ] {
        assert!(known(name).prices.is_some(), "{name}");
        assert_eq!(known(name), known(same));
    }
    for (name, like) in [
        ("claude-sonnet-5-7", "claude-sonnet-5-6"),
        ("claude-opus-6", "claude-opus-5-6"),
        (
            "eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5",
        ),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("ft:gpt-4.1:acme::7", "gpt-4.1"),
        ("gpt-7", "gpt-6.3-astra"),
        ("prod-gpt-4o", "gpt-4o"),
        ("chatgpt-4o-latest", "gpt-4o"),
        ("gemini-5-flash", "gemini-4-neon"),
    ] {
        assert_eq!(known(name).rules, known(like).rules, "{name}");
        assert_eq!(known(name).prices, None, "{name}");
    }
    assert_eq!(find("any", "orca-2"), None);
    assert_eq!(find("ollama", "deepseek-flash"), None);
    assert!(find("groq", "openai/gpt-oss-20b").unwrap().prices.is_some());
    assert_eq!(known("openai/gpt-oss-20b").prices, None);
}

#[tokio::test]
async fn a_registered_model_has_its_own_rules_and_prices() {
    let reasoner = find("openai", "gpt-6-astra").unwrap();
    models::register(" Deployment-7 ", reasoner);
    models::register(
        "vllm/deployment-7",
        Model::default().with_prices(Prices::new(0.0, 0.0)),
    );
    for (model, effort, cost) in [
        ("openai/deployment-7", json!({ "effort": "low" }), 0.00035),
        ("vllm/deployment-7", Value::Null, 0.0),
    ] {
        let server = MockProvider::new([Step::text("Hello.")]);
        let clerk = on(&server, model).settings(ModelSettings::new().effort(Effort::None));
        let reply = clerk.build().unwrap().call("Hi").detailed().await.unwrap();
        assert_eq!(last_body(&server)["reasoning"], effort);
        assert_eq!(reply.usage.cost(), Some(cost));
    }
}

#[test]
fn a_registered_price_leaves_the_rules_and_limits() {
    let prices = Prices::new(1.0, 2.0);
    models::register(
        "reseller/claude-sonnet-5-6",
        Model::default().with_prices(prices),
    );
    let ours = find("reseller", "claude-sonnet-5-6").unwrap();
    let makers = find("anthropic", "claude-sonnet-5-6").unwrap();
    assert_eq!(ours.prices, Some(prices));
    assert_eq!(ours.rules, makers.rules);
    assert_eq!(ours.context_window, makers.context_window);
}

/// The names in `text` that the table has as retired, or as about to be.
fn retiring_names(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.');
    let names = words
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| word.contains('-'));
    names
        .filter(|name| find("any", name).is_some_and(|model| model.retirement.is_some()))
        .collect()
}

fn check_files(path: &Path, checked: &mut usize) {
    // The table and the strict mock have to name retired models, and tests may.
    let exempt = ["callspec-models", "mock", "tests", "target", "node_modules"];
    if exempt.iter().any(|name| path.ends_with(name)) {
        return;
    }
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            check_files(&entry.unwrap().path(), checked);
        }
    } else if path
        .extension()
        .is_some_and(|extension| extension == "rs" || extension == "md")
    {
        let text = std::fs::read_to_string(path).unwrap();
        assert_eq!(retiring_names(&text), [""; 0], "in {}", path.display());
        *checked += 1;
    }
}

#[test]
fn no_default_demo_or_doc_names_a_retired_model() {
    assert_eq!(
        retiring_names("Use `openai/gpt-5-mini`, or gpt-5.2."),
        ["gpt-5-mini"]
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for place in ["README.md", "docs", "crates", "examples", "xtask/src"] {
        let mut checked = 0;
        check_files(&root.join(place), &mut checked);
        assert!(checked > 0, "nothing was read in {place}");
    }
}
