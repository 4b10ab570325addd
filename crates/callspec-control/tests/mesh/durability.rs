//! Planes as processes, which are killed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec::mesh::{Node, NodeBuilder};
use callspec::prelude::*;
use callspec_control::{Config, ControlPlane};
use futures_util::future::join_all;
use serde_json::Value;
use sqlx::ConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::rig::*;

type Runs = Arc<Mutex<HashMap<String, u32>>>;

async fn plane(listen: &str, database: &str, more: &[&str]) -> (Api, Child) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_callspec-control"));
    command
        .args(["--listen", listen, "--max-running", "8"])
        .args(more)
        .env("CALLSPEC_CONTROL_DATABASE", format!("{database}\r\n"));
    let mut child = command
        .stdout(std::process::Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap();
    (Api(line.rsplit(' ').next().unwrap().to_owned()), child)
}

fn worker(runs: &Runs) -> NodeBuilder {
    let runs = runs.clone();
    Node::builder("w").skill("work", move |_, job: Value| {
        *runs.lock().unwrap().entry(job.to_string()).or_default() += 1;
        async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok(job)
        }
    })
}

/// Submits from 20 clients until the plane is gone, and gives what it accepted.
async fn load(api: &Api, accepted: &Counter) -> Vec<Value> {
    let client = async |client: u32| {
        let mut jobs = Vec::new();
        while let (202, job) = api
            .post(
                "execute/async/w.work",
                json!({ "input": { "job": [client, jobs.len()] } }),
            )
            .await
            && job.is_object()
        {
            accepted.add();
            jobs.push(job);
        }
        jobs
    };
    join_all((0..20).map(client)).await.concat()
}

async fn kill_under_load(api: &Api, process: &mut Child) -> Vec<Value> {
    let accepted = Counter::default();
    let killer = async {
        soon(async || accepted.get().await >= 150, true).await;
        process.kill().await.unwrap();
    };
    tokio::join!(load(api, &accepted), killer).0
}

async fn audit(api: &Api, jobs: &[Value], runs: &Runs) {
    for job in jobs {
        soon(|| api.status(job), "succeeded").await;
    }
    assert!(runs.lock().unwrap().values().all(|runs| *runs == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_and_a_restart_every_accepted_execution_ends_and_old_runs_go() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let runs = Runs::default();
    let database = folder.path().join("mesh.db").display().to_string();
    let (api, mut process) = plane("127.0.0.1:0", &database, &[]).await;
    let _worker = worker(&runs).plane(&api.0).start().await?;
    let jobs = kill_under_load(&api, &mut process).await;
    assert!(
        runs.lock().unwrap().len() < jobs.len(),
        "nothing was left in the queue"
    );

    let (api, mut process) = plane(api.0.trim_start_matches("http://"), &database, &[]).await;
    audit(&api, &jobs, &runs).await;
    process.kill().await.unwrap();
    let (api, _process) = plane("127.0.0.1:0", &database, &["--retention-hours", "0"]).await;
    soon(|| api.status(&jobs[0]), Value::Null).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_planes_on_postgres_one_is_killed_under_load_and_nothing_is_lost() -> Result<()> {
    let Some(server) = callspec::testkit::service("DATABASE_URL") else {
        return Ok(());
    };
    let name = format!("callspec_test_{}", uuid::Uuid::new_v4().simple());
    let mut admin = server
        .parse::<sqlx::postgres::PgConnectOptions>()
        .unwrap()
        .connect()
        .await
        .unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut admin)
        .await
        .unwrap();
    let database = format!(
        "{server}{}dbname={name}",
        if server.contains('?') { '&' } else { '?' }
    );
    let runs = Runs::default();

    let ((doomed, mut process), (survivor, _process)) = tokio::join!(
        plane("127.0.0.1:0", &database, &[]),
        plane("127.0.0.1:0", &database, &[])
    );
    let [worker, caller] = [worker(&runs), Node::builder("caller")]
        .map(|node| node.plane(&doomed.0).plane(&survivor.0).start());
    let (_worker, caller) = try_join!(worker, caller)?;
    let waiting_caller = async |client: u32| {
        for call in 0..30 {
            assert_eq!(
                caller
                    .call::<Value>("w.work", json!({ "sync": [client, call] }))
                    .await
                    .unwrap()["sync"][1],
                call
            );
        }
    };
    let (jobs, _) = tokio::join!(
        kill_under_load(&doomed, &mut process),
        join_all((0..10).map(waiting_caller))
    );
    audit(&survivor, &jobs, &runs).await;
    Ok(())
}

#[tokio::test]
async fn a_database_of_schema_1_opens() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_bytes!("schema-1.sqlite")).unwrap();
    let (api, _process) = plane(
        "127.0.0.1:0",
        &file.path().display().to_string(),
        &["--retention-hours", "999999"],
    )
    .await;
    check_what_0_1_left(&api).await;
}

async fn check_what_0_1_left(api: &Api) {
    api.expect_tree(&json!("r"), "n.f failed").await;
    assert_eq!(
        api.graph(&json!("r")).await["dag"]["notes"][0]["message"],
        "Noted"
    );
    assert_eq!(
        api.get("v1/executions/e?include_input=true").await["input"],
        json!({ "a": 1 })
    );
    assert_eq!(api.get("v1/nodes/n").await["skills"][0]["id"], "f");
}

#[tokio::test]
async fn a_postgres_database_of_schema_1_opens_and_a_newer_one_is_refused() {
    let Ok(server) = std::env::var("DATABASE_URL") else {
        assert!(std::env::var_os("CI").is_none(), "DATABASE_URL is not set");
        return eprintln!("SKIPPED: DATABASE_URL is not set");
    };
    let schema = format!("plane_{}", uuid::Uuid::now_v7().simple());
    let as_release_0_1_left_it = format!(
        "CREATE SCHEMA {schema}; SET search_path = {schema}; {}
         CREATE TABLE callspec_mesh_migrations (version BIGINT PRIMARY KEY);
         {}",
        include_str!("../../migrations/1.sql"),
        include_str!("schema-1.rows.sql"),
    );
    let mut db = PgConnection::connect(&server).await.unwrap();
    let created = raw_sql(AssertSqlSafe(as_release_0_1_left_it)).execute(&mut db);
    created.await.unwrap();

    let joint = if server.contains('?') { '&' } else { '?' };
    let mut config = Config::default();
    config.listen = "127.0.0.1:0".into();
    config.database = format!("{server}{joint}options[search_path]={schema}");
    config.retention_hours = 999_999;
    let start = || ControlPlane::start(config.clone());
    let planes = try_join!(start(), start(), start()).unwrap();
    check_what_0_1_left(&Api(planes.0.url().to_owned())).await;
    drop(planes);

    let upgrade = raw_sql("UPDATE callspec_mesh_schema SET version = 99").execute(&mut db);
    assert_eq!(upgrade.await.unwrap().rows_affected(), 1);
    let refusal = start().await.unwrap_err().to_string();
    assert!(refusal.contains("schema version 99"), "{refusal}");
}

#[tokio::test]
async fn accepted_calls_wait_for_a_node_that_is_down_and_hold_up_no_others() -> Result<()> {
    let mesh = Mesh::with(|config| config.max_running = 4).await;
    let _other = mesh.node("other").start().await?;
    let runs = Runs::default();
    let node = worker(&runs).plane(&mesh.api.0).start().await?;
    let mut jobs = Vec::new();
    let submit = |job| {
        mesh.api
            .post("execute/async/w.work", json!({ "input": { "job": job } }))
    };
    for (status, job) in join_all((0..60).map(submit)).await {
        assert_eq!(status, 202);
        jobs.push(job);
    }
    node.shutdown().await;
    assert!(runs.lock().unwrap().len() < 60);

    // That is longer than a caller who waits would be kept waiting.
    tokio::time::sleep(Duration::from_secs(17)).await;
    let words = json!({ "input": { "text": "a", "times": 1 } });
    let (_, unrelated) = mesh.api.post("execute/async/other.repeat", words).await;
    soon(async || mesh.api.status(&unrelated).await, "succeeded").await;

    let _node = worker(&runs).plane(&mesh.api.0).start().await?;
    for job in &jobs {
        soon(async || mesh.api.status(job).await, "succeeded").await;
    }
    assert!(runs.lock().unwrap().values().all(|count| *count == 1));
    Ok(())
}
