//! Random programs run for real, and the order in which their parts began and ended is played
//! through a model of the scope table.

use std::collections::HashMap;
use std::sync::Arc;

use callspec::BoxFuture;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use fastrand::Rng;
use futures_util::future::join_all;

use crate::common::*;

#[derive(Debug)]
enum Op {
    Call(CallOp),
    Phase(PhaseOp, Vec<Op>),
    Together(Vec<Op>),
    CancelAfter(u64, Box<Op>),
    Spawned(Arc<Op>),
}

#[derive(Debug, Clone, Copy)]
struct CallOp {
    id: u64,
    isolated: bool,
    snapshot: bool,
    fails: bool,
}

#[derive(Debug, Clone, Copy)]
struct PhaseOp {
    id: u64,
    shares: bool,
    persists: bool,
    fails: bool,
}

/// What happened, each with the phase that it happened in.
#[derive(Clone)]
enum Happened {
    CallBegan(CallOp),
    CallSucceeded(CallOp),
    PhaseBegan(PhaseOp),
    PhaseEnded(PhaseOp, bool),
}

type Trace = Log<(Option<u64>, Happened)>;

fn generate(random: &mut Rng, depth: u32, may_spawn: bool) -> Op {
    let one_in = |random: &mut Rng, n| random.u32(..n) == 0;
    let several = |random: &mut Rng| {
        (0..random.u32(1..4))
            .map(|_| generate(random, depth - 1, may_spawn))
            .collect()
    };
    let id = random.u64(..);
    let fails = one_in(random, 6);
    match if depth == 0 { 0 } else { random.u32(..10) } {
        0..3 => Op::Call(CallOp {
            id,
            isolated: one_in(random, 5),
            snapshot: one_in(random, 4),
            fails,
        }),
        3..6 => Op::Phase(
            PhaseOp {
                id,
                shares: !one_in(random, 3),
                persists: random.bool(),
                fails,
            },
            several(random),
        ),
        6 if may_spawn => Op::Spawned(generate(random, depth - 1, true).into()),
        6..9 => Op::Together(several(random)),
        // A task would outlive the cancelled future that waits for it.
        _ => Op::CancelAfter(random.u64(1..30), generate(random, depth - 1, false).into()),
    }
}

fn execute<'a>(
    op: &'a Op,
    within: Option<u64>,
    agent: &'a Agent,
    trace: &'a Trace,
) -> BoxFuture<'a, ()> {
    Box::pin(async move {
        match op {
            Op::Call(op) => {
                let call = agent.call(format!("{} {}", op.id, op.fails));
                let call = if op.isolated { call.isolated() } else { call };
                trace.push((within, Happened::CallBegan(*op)));
                if if op.snapshot { call.snapshot() } else { call }
                    .await
                    .is_ok()
                {
                    trace.push((within, Happened::CallSucceeded(*op)));
                }
            }
            Op::Phase(op, body) => {
                let body = async {
                    for inner in body {
                        execute(inner, Some(op.id), agent, trace).await;
                    }
                    if op.fails {
                        Err(Error::other("failed"))
                    } else {
                        Ok(())
                    }
                };
                let phase = phase("P", body).share_context(op.shares);
                trace.push((within, Happened::PhaseBegan(*op)));
                let ended = if op.persists { phase.persist() } else { phase }.await;
                trace.push((within, Happened::PhaseEnded(*op, ended.is_ok())));
            }
            Op::Together(ops) => {
                drop(join_all(ops.iter().map(|op| execute(op, within, agent, trace))).await)
            }
            Op::CancelAfter(ms, op) => {
                drop(tokio::time::timeout(millis(*ms), execute(op, within, agent, trace)).await)
            }
            Op::Spawned(op) => {
                let op = op.clone();
                let agent = agent.clone();
                let trace = trace.clone();
                let task = callspec::spawn(async move {
                    execute(&op, within, &agent, &trace).await;
                    Ok(())
                });
                task.await.unwrap();
            }
        }
    })
}

#[derive(Default)]
struct Model {
    session: Vec<String>,
    /// What a call sees there, whether calls add to that, and the last answer.
    phases: HashMap<u64, (Vec<String>, bool, Option<String>)>,
    message_recorded: bool,
    views: HashMap<String, Vec<String>>,
}

impl Model {
    fn apply(&mut self, within: Option<u64>, happened: Happened) {
        let exchange = |op: CallOp| {
            [
                format!("user: {} {}", op.id, op.fails),
                format!("assistant: {}", op.id),
            ]
        };
        match (happened, within.and_then(|id| self.phases.get_mut(&id))) {
            (Happened::CallBegan(op), phase) => {
                let mut view = if op.isolated {
                    Vec::new()
                } else {
                    phase.map_or(&self.session, |p| &p.0).clone()
                };
                let [prompt, _] = exchange(op);
                view.push(prompt.clone());
                self.views.insert(prompt, view);
            }
            (Happened::CallSucceeded(op), _) if op.isolated || op.snapshot => {}
            (Happened::CallSucceeded(op), None) => self.session.extend(exchange(op)),
            (Happened::CallSucceeded(op), Some((view, shares, last))) => {
                view.extend(exchange(op).into_iter().filter(|_| *shares));
                *last = exchange(op).last().cloned();
            }
            (Happened::PhaseBegan(op), _) => drop(
                self.phases
                    .insert(op.id, (self.session.clone(), op.shares, None)),
            ),
            (Happened::PhaseEnded(op, succeeded), _) => {
                let answer = self.phases[&op.id].2.clone();
                assert_eq!(succeeded, !op.fails && (!op.persists || answer.is_some()));
                if succeeded && op.persists {
                    let is_first = !std::mem::replace(&mut self.message_recorded, true);
                    self.session.extend(
                        is_first
                            .then(|| "user: message".to_owned())
                            .into_iter()
                            .chain(answer),
                    );
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn random_programs_keep_to_the_scope_table() {
    let mut calls = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut committed = Vec::new();
        let store = MemoryStore::new();
        for _ in 0..3 {
            let engine = ScriptedEngine::from_fn(|sent| {
                let prompt = sent.prompt();
                let (id, fails) = prompt.split_once(' ').unwrap();
                let step = if fails == "true" {
                    Step::fail("failed")
                } else {
                    Step::text(id)
                };
                step.after(millis(id.parse::<u64>().unwrap() % 12))
            });
            let program = Arc::new(Vec::from_iter(
                (0..3).map(|_| generate(&mut random, 3, true)),
            ));
            let agent = agent("A").engine(engine.clone()).build().unwrap();
            let trace = Log::new();
            let turn_fails = random.u32(..5) == 0;
            let runner = flow(
                &(program.clone(), agent, trace.clone()),
                move |(program, agent, trace), _| async move {
                    for op in program.iter() {
                        execute(op, None, &agent, &trace).await;
                    }
                    if turn_fails {
                        Err(Error::other("failed"))
                    } else {
                        Ok(())
                    }
                },
            );
            let runner = runner.store(store.clone());
            assert_eq!(
                runner.run("s", "message").await.is_err(),
                turn_fails,
                "seed {seed}"
            );

            let mut model = Model {
                session: committed.clone(),
                ..Model::default()
            };
            trace
                .all()
                .into_iter()
                .for_each(|(within, happened)| model.apply(within, happened));
            let views = engine
                .sent()
                .into_iter()
                .map(|sent| (format!("user: {}", sent.prompt()), sent.transcript()));
            assert_eq!(
                HashMap::from_iter(views),
                model.views,
                "seed {seed}: {program:#?}"
            );
            calls += model.views.len();
            committed = if turn_fails { committed } else { model.session };
            assert_eq!(
                stored(&runner).await,
                committed,
                "seed {seed}: {program:#?}"
            );
        }
    }
    assert!(calls > 5000, "only {calls} calls were made");
}
