//! Worker processes contend for a few sessions while they are killed and suspended at random.

mod audit;
mod effects;
mod resume;
#[cfg(feature = "temporal")]
pub(crate) mod temporal;
mod worker;

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::Tally;
use crate::database::{Database, Kind};

const WORKERS: usize = 4;
const SESSIONS: [&str; 3] = ["a", "b", "c"];
const LEASE_TTL: Duration = Duration::from_millis(120);
const KILLS_PER_RESTART: usize = 40;

/// Kill and suspend processes that share a store, then audit it
#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_enum, default_value = "sqlite")]
    store: Kind,
    /// How many workers get SIGKILL
    #[arg(long, default_value_t = 100)]
    kills: usize,
    #[command(flatten)]
    workload: Workload,
    /// Submit turns to Temporal workers on Postgres, and restart Temporal too
    #[arg(long, conflicts_with_all = ["store", "resume", "effects"])]
    temporal: bool,
    /// Fixes the schedule of signals
    #[arg(long)]
    seed: Option<u64>,
}

/// What the workers do. By default they count turns.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Workload {
    /// Kill a five-phase flow with side effects, and resume it by its id
    #[arg(long)]
    resume: bool,
    /// Pay orders through stops, timeouts, outages and retries, and audit the bank's ledger
    #[arg(long, conflicts_with = "resume")]
    effects: bool,
    /// Keep no record of the payments, to show that the audit then fails
    #[arg(long, requires = "effects")]
    unrecorded: bool,
}

struct Worker {
    process: Child,
    resume_at: Option<Instant>,
}

pub(crate) async fn run(options: Options) -> Result<Tally> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    if options.temporal {
        #[cfg(feature = "temporal")]
        return temporal::run(options.kills, seed).await;
        #[cfg(not(feature = "temporal"))]
        bail!("this was built without the feature `temporal`");
    }
    let mut database = Database::create(options.store)?;
    let mut random = fastrand::Rng::with_seed(seed);
    let location = database.location();
    let reports = tempfile::NamedTempFile::new()?;
    let start = || Worker::start(&location, reports.path(), options.workload);
    let mut workers = (0..WORKERS).map(|_| start()).collect::<Result<Vec<_>>>()?;

    let mut kills = 0;
    let mut suspensions = 0;
    let mut restarts = 0;
    // On a busy machine few turns fit between two kills, so a run may have to go on for longer.
    let needs_more = |kills| {
        let is_too_tame = || {
            std::fs::read_to_string(&reports)
                .is_ok_and(|reports| !effects::has_met_every_fault(&reports))
        };
        kills < options.kills
            || options.workload.effects && kills < 10 * options.kills && is_too_tame()
    };
    while needs_more(kills) {
        std::thread::sleep(Duration::from_millis(random.u64(5..90)));
        for worker in &mut workers {
            if let Some(status) = worker.process.try_wait()? {
                bail!("a worker exited by itself ({status}), with seed {seed}");
            }
            if worker
                .resume_at
                .take_if(|at| *at <= Instant::now())
                .is_some()
            {
                worker.signal(Signal::CONT)?;
            }
        }
        let worker = &mut workers[random.usize(..WORKERS)];
        // Suspended workers are left to wake up, often to a lease that has been taken from them.
        if worker.resume_at.is_some() {
            continue;
        }
        // A process that wakes up may finish the one step that it had begun, which no store can
        // prevent.
        if !options.workload.resume && random.u32(..4) == 0 {
            worker.signal(Signal::STOP)?;
            worker.resume_at = Some(Instant::now() + LEASE_TTL.mul_f64(3.0 * random.f64()));
            suspensions += 1;
            continue;
        }
        *worker = start()?;
        kills += 1;
        if let (Database::Postgres(postgres), true) = (
            &mut database,
            kills % KILLS_PER_RESTART == KILLS_PER_RESTART / 2,
        ) {
            postgres.crash_and_restart()?;
            restarts += 1;
        }
    }
    drop(workers);
    println!(
        "{:?}, seed {seed}: {kills} kills, {suspensions} suspensions, {restarts} server restarts",
        options.store
    );
    if options.workload.effects {
        return effects::audit(&location, &std::fs::read_to_string(reports)?).await;
    }
    if options.workload.resume {
        return resume::audit(&location, reports.path()).await;
    }
    audit::audit(&location, &std::fs::read_to_string(reports)?, kills).await
}

/// Runs turns until it is killed.
pub(crate) async fn work(location: &str, workload: Workload) -> Result<Tally> {
    let store = loop {
        match crate::database::open(location).await {
            Err(error) if error.is_retryable() => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            store => break store?,
        }
    };
    if workload.effects {
        effects::work(store, workload.unrecorded).await
    } else if workload.resume {
        resume::work(store).await
    } else {
        worker::work(store).await
    }
}

impl Worker {
    fn start(database: &str, reports: &Path, workload: Workload) -> Result<Self> {
        let mut arguments = vec!["crash-worker", database];
        arguments.extend(workload.resume.then_some("--resume"));
        arguments.extend(workload.effects.then_some("--effects"));
        arguments.extend(workload.unrecorded.then_some("--unrecorded"));
        Self::spawn(&arguments, reports)
    }

    fn spawn(arguments: &[&str], reports: &Path) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(arguments)
            .stdout(File::options().append(true).open(reports)?);
        Ok(Self {
            process: command.spawn()?,
            resume_at: None,
        })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
