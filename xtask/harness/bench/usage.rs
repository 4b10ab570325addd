//! Clocks and gauges.

use std::time::{Duration, Instant};

use anyhow::Result;
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(120);

/// The CPU time that `work` costs this thread, in µs: the median of several rounds.
pub(super) async fn thread_micros(work: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    work().await?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let before = now();
        let mut count = 0;
        while started.elapsed() < ROUND {
            work().await?;
            count += 1;
        }
        rounds.push((now() - before) / count);
    }
    Ok(percentile_micros(&mut rounds, 50))
}

pub(super) fn percentile_micros(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    times[times.len() * percent / 100].as_secs_f64() * 1e6
}

/// A process's CPU time so far in µs, and its resident memory in KiB.
pub(super) fn of_process(pid: u32) -> Result<(f64, f64)> {
    let stat = Process::new(pid.try_into()?)?.stat()?;
    let micros = (stat.utime + stat.stime) as f64 * 1e6 / procfs::ticks_per_second() as f64;
    Ok((micros, (stat.rss * procfs::page_size() / 1024) as f64))
}

/// What many callers got done, each calling again as soon as it was answered.
pub(super) struct Load {
    pub(super) per_second: f64,
    pub(super) latencies: Vec<Duration>,
}

/// `work` is given the caller's number and how many calls that caller has made.
pub(super) async fn under_load<F>(
    callers: usize,
    length: Duration,
    work: impl Fn(usize, usize) -> F + Clone + Send + 'static,
) -> Result<Load>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let started = Instant::now();
    let mut tasks = tokio::task::JoinSet::new();
    for caller in 0..callers {
        let work = work.clone();
        tasks.spawn(callspec::standalone(async move {
            let mut latencies = Vec::new();
            while started.elapsed() < length {
                let asked = Instant::now();
                work(caller, latencies.len()).await?;
                latencies.push(asked.elapsed());
            }
            Ok(latencies)
        }));
    }
    let latencies = tasks
        .join_all()
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat();
    Ok(Load {
        per_second: latencies.len() as f64 / started.elapsed().as_secs_f64(),
        latencies,
    })
}
