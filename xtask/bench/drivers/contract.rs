//! The fixed texts, arguments and checksum of the driver contract (see README.md).
#![allow(dead_code)]

pub const INSTRUCTIONS: &str = "You are a careful assistant for a small online shop. Use a tool when one fits, and answer briefly.";
pub const HISTORY_LEN: usize = 200;
pub const CONVERSATION_TURNS: u64 = 20;

/// Name, description and `(parameter, JSON type)` list of the five tools.
pub const TOOLS: [(&str, &str, &[(&str, &str)]); 5] = [
    (
        "add",
        "Add two integers and return the sum.",
        &[("a", "integer"), ("b", "integer")],
    ),
    (
        "get_weather",
        "Get the weather forecast for a city.",
        &[("city", "string"), ("days", "integer")],
    ),
    (
        "search_docs",
        "Search the help pages for a phrase.",
        &[("query", "string"), ("limit", "integer")],
    ),
    (
        "create_ticket",
        "Open a support ticket and return its id.",
        &[
            ("title", "string"),
            ("body", "string"),
            ("urgent", "boolean"),
        ],
    ),
    (
        "convert_currency",
        "Convert an amount between two currencies.",
        &[
            ("amount", "number"),
            ("source", "string"),
            ("target", "string"),
        ],
    ),
];

pub fn prompt(turn: u64) -> String {
    format!("Turn {turn}: please work out the total of my last two orders.")
}

/// Message `k` of the standing history: from the user if `k` is even, else from the assistant.
pub fn history_text(k: usize) -> String {
    let line = "The parcel for the café left the depot on Monday, marked \"fragile\", and should arrive in two days.\n";
    format!("[{k:03}] {}end", line.repeat(5))
}

#[derive(Clone, Copy, Default)]
pub struct Checksum {
    pub turns: u64,
    pub pieces: u64,
    pub sum: u64,
}

impl Checksum {
    /// Records piece number `k` (from 1) of an answer.
    pub fn piece(&mut self, k: u64, text: &[u8]) {
        self.pieces += 1;
        self.sum += k * text.iter().map(|&b| u64::from(b)).sum::<u64>();
    }

    pub fn merge(&mut self, other: Checksum) {
        self.turns += other.turns;
        self.pieces += other.pieces;
        self.sum += other.sum;
    }

    pub fn line(&self) -> String {
        format!(
            "turns={} pieces={} sum={}",
            self.turns, self.pieces, self.sum
        )
    }
}

pub struct Args {
    pub workload: String,
    pub base_url: String,
    pub turns: u64,
    pub concurrency: u64,
}

impl Args {
    /// Exits with status 64 if the workload is not in `supported`.
    pub fn parse(supported: &[&str]) -> Args {
        let a: Vec<String> = std::env::args().collect();
        assert!(
            a.len() == 5,
            "usage: DRIVER <workload> <base_url> <turns> <concurrency>"
        );
        if !supported.contains(&a[1].as_str()) {
            std::process::exit(64);
        }
        Args {
            workload: a[1].clone(),
            base_url: a[2].clone(),
            turns: a[3].parse().expect("turns"),
            concurrency: a[4].parse().expect("concurrency"),
        }
    }

    pub fn model(&self) -> String {
        format!("bench-{}", self.workload)
    }

    pub fn streaming(&self) -> bool {
        matches!(self.workload.as_str(), "stream" | "hold")
    }

    /// The turn numbers that worker `w` runs, in order. `sqlite` deals out whole conversations.
    pub fn share(&self, w: u64) -> impl Iterator<Item = u64> + use<> {
        let block = if self.workload == "sqlite" {
            CONVERSATION_TURNS
        } else {
            1
        };
        (w..self.turns / block)
            .step_by(self.concurrency as usize)
            .flat_map(move |b| b * block + 1..=(b + 1) * block)
    }

    /// No workers are started for a 0-turn run.
    pub fn workers(&self) -> u64 {
        self.concurrency.min(self.turns)
    }
}

/// The `sqlite` conversation of a turn. The warm-up turn has conversation 0 to itself.
pub fn conversation(turn: u64) -> u64 {
    turn.div_ceil(CONVERSATION_TURNS)
}
