//! The fixed texts, arguments and checksum of the driver contract (see README.md).
#![allow(dead_code, unreachable_pub, reason = "each driver uses a part of it")]

use std::sync::Mutex;
use std::time::UNIX_EPOCH;

pub const INSTRUCTIONS: &str = "You are a careful assistant for a small online shop. Use a tool when one fits, and answer briefly.";
pub const HISTORY_LEN: usize = 200;
pub const CONVERSATION_TURNS: u64 = 20;
pub const PACED_TURNS: u64 = 2;
pub const JOB_ROUNDS: usize = 150;
/// Starts a delta that holds the time at which it was sent, in µs.
pub const STAMP: u8 = b'@';

/// How late each stamped delta was, in µs.
static DELAYS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Its name and its JSON type.
pub type Parameter = (&'static str, &'static str);

/// Name, description and parameters of the five tools.
pub const TOOLS: [(&str, &str, &[Parameter]); 5] = [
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

/// What `search_docs` returns: `bytes` of text, after the query.
pub fn page(query: &str, bytes: usize) -> String {
    let line =
        "Returns are free within 30 days, if the parcel is marked \"unopened\" at the depot.\n";
    format!("{query}: {}", line.repeat(bytes.div_ceil(line.len())))
}

pub fn now_micros() -> u64 {
    UNIX_EPOCH.elapsed().expect("a clock").as_micros() as u64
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
        if let [STAMP, digits @ ..] = text {
            let sent = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
            let delay = now_micros().saturating_sub(sent.expect("a stamp"));
            return DELAYS.lock().expect("no panic").push(delay);
        }
        self.sum += k * text.iter().map(|&b| u64::from(b)).sum::<u64>();
    }

    pub fn merge(&mut self, other: Checksum) {
        self.turns += other.turns;
        self.pieces += other.pieces;
        self.sum += other.sum;
    }

    /// Ends a driver's run.
    pub fn print(&self) {
        let mut delays = DELAYS.lock().expect("no panic");
        delays.sort_unstable();
        if let Some(delay) = delays.get(delays.len() * 99 / 100) {
            eprintln!("p99 delay: {delay}");
        }
        println!("{}", self.line());
    }

    pub fn line(&self) -> String {
        format!(
            "turns={} pieces={} sum={}",
            self.turns, self.pieces, self.sum
        )
    }
}

#[derive(Clone)]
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
        matches!(self.workload.as_str(), "stream" | "hold" | "paced")
    }

    pub fn has_tools(&self) -> bool {
        !matches!(self.workload.as_str(), "stream" | "hold")
    }

    /// Whether it is one of the workloads that run on two threads, over TLS.
    pub fn is_real(&self) -> bool {
        matches!(self.workload.as_str(), "paced" | "job")
    }

    /// Runs `work` on the runtime that the workload asks for.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let mut builder = if self.is_real() {
            tokio::runtime::Builder::new_multi_thread()
        } else {
            tokio::runtime::Builder::new_current_thread()
        };
        let runtime = builder.worker_threads(2).enable_all().build();
        runtime.expect("a runtime").block_on(work)
    }

    /// The conversation that a turn is part of. The warm-up turn has conversation 0 to itself.
    pub fn conversation(&self, turn: u64) -> u64 {
        turn.div_ceil(self.turns_per_conversation())
    }

    fn turns_per_conversation(&self) -> u64 {
        match self.workload.as_str() {
            "sqlite" => CONVERSATION_TURNS,
            "paced" => PACED_TURNS,
            _ => 1,
        }
    }

    /// Runs the warm-up turn, and then each worker's share in a task of its own.
    pub async fn run<F>(&self, work: impl Fn(Vec<u64>) -> F)
    where
        F: Future<Output = Checksum> + Send + 'static,
    {
        let mut sum = work(vec![0]).await;
        let start = |worker| tokio::spawn(work(self.share(worker).collect()));
        for worker in Vec::from_iter((0..self.workers()).map(start)) {
            sum.merge(worker.await.expect("a worker has failed"));
        }
        sum.print();
    }

    /// The turn numbers that worker `w` runs, in order: whole conversations.
    pub fn share(&self, w: u64) -> impl Iterator<Item = u64> + use<> {
        let block = self.turns_per_conversation();
        (w..self.turns / block)
            .step_by(self.concurrency as usize)
            .flat_map(move |b| b * block + 1..=(b + 1) * block)
    }

    /// No workers are started for a 0-turn run.
    pub fn workers(&self) -> u64 {
        self.concurrency.min(self.turns)
    }
}
