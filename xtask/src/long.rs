//! The benchmark for long work. Its figures are counts, so it is a check too.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::programs::PYTHON;
use xtask::{output, root, target};

/// A smaller context is cheaper without being better.
const LARGEST_REQUEST: std::ops::RangeInclusive<u64> = 90_000..=102_000;

/// The stand-in's options, and the most billed tokens: 1.1 and 1.05 times the floor.
const RUNS: [(&str, Option<u64>); 5] = [
    ("job", Some(2_090_000)),
    ("chat", Some(4_620_000)),
    ("chat --cold", None),
    ("job --window 32000", None),
    ("chat --window 32000", None),
];

/// `profile` is the folder in which the driver has been built.
pub(crate) fn run(profile: &str) -> Result<()> {
    println!("\n| | facts kept | billed tokens | summaries | refusals | largest request | CPU s |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (options, goal) in RUNS {
        let mut model = Command::new(PYTHON.ensure()?);
        model.arg(root().join("xtask/bench/long_model.py"));
        model.args(options.split(' ')).arg("--");
        model.arg(target().join(profile).join("examples/long_driver"));
        let report =
            output(&mut model).with_context(|| format!("`{options}` lost a fact or failed"))?;
        let report: Value = serde_json::from_str(&report)?;
        let columns = [
            "remembered",
            "billed",
            "summaries",
            "refused",
            "largest",
            "cpu_s",
        ];
        let figures = columns.map(|column| report[column].to_string());
        println!("| `{options}` | {} |", figures.join(" | "));
        if let Some(goal) = goal {
            let count = |name| report[name].as_u64().context("the report lacks a count");
            ensure!(
                count("billed")? <= goal,
                "`{options}` bills more than {goal} tokens"
            );
            ensure!(
                LARGEST_REQUEST.contains(&count("largest")?),
                "the largest request of `{options}` is not in {LARGEST_REQUEST:?}"
            );
        }
    }
    Ok(())
}
