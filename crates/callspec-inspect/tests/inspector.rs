//! The inspector's data, and its program. `cargo xtask acceptance` has its page in browsers.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use callspec::Value;
use callspec::prelude::*;
use callspec::store::{IntoStore, PgPool, Uuid, Write};
use callspec::testkit::{ScriptedEngine, Step};
use callspec_inspect::Inspector;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tower::ServiceExt;

const FIXTURES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../callspec/tests/stores/fixtures"
);

/// Pay money back.
#[tool]
async fn refund() -> &'static str {
    "paid"
}

fn runner(store: impl IntoStore) -> Runner {
    let engine = ScriptedEngine::from_fn(|sent| match (sent.tool_result(), &*sent.prompt()) {
        (None, "pay") => Step::call("refund", "{}"),
        (_, "fail") => Step::fail("overloaded"),
        _ => Step::text("Done."),
    });
    let cent_for_each_token = callspec::Prices::new(10_000.0, 10_000.0);
    let clerk = agent("Clerk")
        .model("house-1")
        .engine(engine.priced(cent_for_each_token))
        .tool(refund().needs_approval());
    Runner::agent(&clerk.build().unwrap()).store(store)
}

async fn ask(inspector: &Inspector, path: &str, headers: &[(&str, &str)]) -> (u16, Value) {
    let mut request = Request::get(path);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let Ok(reply) = inspector
        .clone()
        .oneshot(request.body(Body::empty()).unwrap())
        .await;
    let status = reply.status().as_u16();
    let body = to_bytes(reply.into_body(), usize::MAX).await.unwrap();
    (status, serde_json::from_slice(&body).unwrap_or_default())
}

async fn get(inspector: &Inspector, path: &str) -> Value {
    let (status, body) = ask(inspector, &format!("/api/{path}"), &[]).await;
    assert_eq!(status, 200, "{body}");
    body
}

/// Waits until a search finds these, each as `message outcome`. Returns the rows.
async fn finds(inspector: &Inspector, query: &str, expected: &[&str]) -> Value {
    let mut found = Vec::new();
    for _ in 0..1500 {
        let rows = get(inspector, &format!("turns?{query}")).await["found"]["rows"].take();
        let line = |row: &Value| {
            format!(
                "{} {}",
                row["message"].as_str().unwrap(),
                row["outcome"].as_str().unwrap()
            )
        };
        found = rows.as_array().unwrap().iter().map(line).collect();
        if found == expected {
            return rows;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("{query:?} finds {found:?}, not {expected:?}");
}

async fn a_moment() -> u128 {
    tokio::time::sleep(Duration::from_millis(3)).await;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    tokio::time::sleep(Duration::from_millis(3)).await;
    now
}

#[tokio::test]
async fn turns_are_found_by_session_owner_time_outcome_and_cost() -> Result<()> {
    let store = MemoryStore::new();
    let inspector = Inspector::unguarded(store.clone());
    runner(store.clone())
        .run("Ünï/1", "old")
        .owner("Ana")
        .await?;
    let runner = runner(store.clone()).observer(Recorder::new());
    let between = a_moment().await;
    runner.run("Ünï/1", "fail").owner("Ana").await.unwrap_err();
    a_moment().await;
    runner.run("two", "pay").owner("bo").or_pause().await?;
    runner.flush().await;

    finds(
        &inspector,
        "",
        &["pay paused", "fail failed", "old committed"],
    )
    .await;
    finds(
        &inspector,
        "session=+%C3%BCN",
        &["fail failed", "old committed"],
    )
    .await;
    finds(&inspector, "owner=BO", &["pay paused"]).await;
    finds(&inspector, &format!("to={between}"), &["old committed"]).await;
    finds(
        &inspector,
        &format!("from={between}&outcome=failed"),
        &["fail failed"],
    )
    .await;
    finds(
        &inspector,
        "min_cost=0.1&order=cost",
        &["pay paused", "old committed"],
    )
    .await;
    let chart = get(&inspector, "turns?owner=bo").await["found"]["chart"].take();
    assert_eq!(chart["by_model"]["house-1"]["0"]["dollars"], 0.15);
    assert_eq!(chart["by_agent"]["Clerk"]["0"]["tokens"], 15);
    assert_eq!(
        get(&inspector, "waiting").await["sessions"][0]["session"],
        "two"
    );
    for query in ["outcome=maybe", "from=yesterday", "page=-1", "zone=99999"] {
        assert_eq!(
            ask(&inspector, &format!("/api/turns?{query}"), &[]).await.0,
            400
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_list_follows_commits_rewinds_and_deletions() -> Result<()> {
    let store = MemoryStore::new();
    let inspector = Inspector::unguarded(store.clone());
    let plain = runner(store.clone());
    plain.run("s", "one").await?;
    a_moment().await;
    plain
        .clone()
        .observer(Recorder::new())
        .run("s", "two")
        .await?;
    let rows = finds(&inspector, "", &["two committed", "one committed"]).await;

    plain
        .rewind_before("s", rows[1]["id"].as_str().unwrap())
        .await?;
    for message in ["three", "four"] {
        a_moment().await;
        plain.run("s", message).await?;
    }
    finds(
        &inspector,
        "",
        &["four committed", "three committed", "two rewound"],
    )
    .await;
    store.delete("s").await?;
    finds(&inspector, "", &[]).await;
    Ok(())
}

#[tokio::test]
async fn a_turn_shows_its_pause_its_effects_and_what_was_new() -> Result<()> {
    let store = MemoryStore::new();
    let inspector = Inspector::unguarded(store.clone());
    let runner = runner(store).observer(Recorder::new());
    runner.run("s", "Hi").await?;
    runner.run("s", "pay").or_pause().await?;
    let rows = finds(&inspector, "outcome=paused", &["pay paused"]).await;
    let paused = format!("turn={}", rows[0]["id"].as_str().unwrap());
    let view = get(&inspector, &format!("turn?{paused}")).await;
    assert_eq!(view["waiting"][0]["need"]["approval"]["tool"], "refund");
    let request = get(&inspector, &format!("span?{paused}&span=2")).await;
    assert_eq!(
        (
            request["history"].as_array().unwrap().len(),
            &request["known_items"]
        ),
        (3, &json!(2))
    );

    runner
        .resume(
            "s",
            [Decision::approve(
                view["waiting"][0]["id"].as_str().unwrap(),
            )],
        )
        .await?;
    runner.flush().await;
    let view = get(&inspector, &format!("turn?{paused}")).await;
    assert!(view["waiting"].is_null() && view["committed"].is_null());
    let resumed = get(
        &inspector,
        &format!("turn?session=s&turn={}", view["runs"][1].as_str().unwrap()),
    )
    .await;
    assert_eq!(
        resumed["effects"][0]["effect"]["outcome"]["finished"],
        "paid"
    );
    assert_eq!(resumed["committed"].as_array().unwrap().len(), 4);
    assert_eq!(ask(&inspector, "/api/turn?turn=none", &[]).await.0, 404);
    Ok(())
}

#[tokio::test]
async fn a_turn_counts_as_rewound_only_if_the_history_has_lost_it() -> Result<()> {
    let store = MemoryStore::new();
    let inspector = Inspector::unguarded(store.clone());
    let canned = Runner::flow(async |_| Ok("We are closed.".to_owned()));
    let canned = canned.store(store.clone()).observer(Recorder::new());
    canned.run("s", "open?").await?;
    a_moment().await;

    let turn = runner(store).observer(Recorder::new()).run("s", "enough");
    let handle = turn.handle();
    let turn = turn.on_event(move |_| handle.stop());
    assert!(matches!(turn.await, Err(Error::Stopped)));
    let rows = finds(&inspector, "", &["enough stopped", "open? committed"]).await;
    canned
        .rewind_before("s", rows[0]["id"].as_str().unwrap())
        .await?;
    finds(&inspector, "", &["enough rewound", "open? committed"]).await;
    Ok(())
}

#[tokio::test]
async fn a_running_turn_shows_its_effects_at_once_and_without_what_layers_hide() -> Result<()> {
    let store = MemoryStore::new();
    let inspector = Inspector::unguarded(store.clone());
    let engine = ScriptedEngine::new([Step::call("refund", "{}"), Step::text("Done.")]);
    let clerk = agent("Clerk").engine(engine).tool(refund);
    let clerk = clerk.before_tool(async |request, _| {
        request.set_arguments(json!({ "token": "secret" }));
        Ok(())
    });
    let runner = Runner::flow_with(clerk.build()?, async |clerk: Agent, message| {
        clerk.call(message).await?;
        // By now all its spans are stored, and nothing more is until the next heartbeat.
        tokio::time::sleep(Duration::from_secs(1)).await;
        step("charge", std::future::pending::<Result<String>>()).await
    });
    let runner = runner.store(store).observer(Recorder::new());
    runner.run("s", "pay").detach().await?;
    let rows = finds(&inspector, "", &["pay running"]).await;
    while runner.effects("s").await?.len() < 2 {
        a_moment().await;
    }
    let view = get(
        &inspector,
        &format!("turn?turn={}", rows[0]["id"].as_str().unwrap()),
    )
    .await;
    assert_eq!(view["effects"][0]["effect"]["input"], "{}");
    assert_eq!(view["effects"][1]["effect"]["name"], "charge");
    Ok(())
}

#[tokio::test]
async fn data_needs_the_key_or_a_local_request() -> Result<()> {
    let store = MemoryStore::new();
    assert!(Inspector::new(store.clone(), " ").is_err());
    let keyed = Inspector::new(store.clone(), " a-key\n")?;
    let local = Inspector::local(store);
    let loopback = ("host", "localhost:8070");
    for route in ["turns", "waiting", "turn", "span", "export"] {
        let path = format!("/api/{route}");
        assert_eq!(ask(&keyed, &path, &[loopback]).await.0, 401);
        assert_eq!(ask(&keyed, &path, &[("x-api-key", "b-key")]).await.0, 401);
        assert_eq!(
            ask(&local, &path, &[("host", "rebound.example")]).await.0,
            403
        );
        assert_eq!(
            ask(&local, &path, &[loopback, ("sec-fetch-site", "cross-site")])
                .await
                .0,
            403
        );
    }
    assert_eq!(
        ask(&keyed, "/api/turns", &[("x-api-key", "a-key")]).await.0,
        200
    );
    assert_eq!(ask(&local, "/api/turns", &[loopback]).await.0, 200);

    let app = axum::Router::new().nest_service("/admin/inspect", keyed);
    let fetch = async |path| {
        app.clone()
            .oneshot(Request::get(path).body(Body::empty()).unwrap())
            .await
            .unwrap()
    };
    assert_eq!(
        fetch("/admin/inspect").await.headers()["location"],
        "./inspect/"
    );
    assert_eq!(fetch("/admin/inspect/").await.status(), 200);
    Ok(())
}

/// Checks that the session of the fixtures is shown, and that nothing can be written.
async fn check_read_only(store: impl IntoStore) -> Result<()> {
    let store = store.into_store();
    assert!(store.write(&Write::new("new", Vec::new())).await.is_err());
    assert!(store.delete("s").await.is_err());
    let inspector = Inspector::unguarded(store);
    let rows = finds(&inspector, "owner=ana", &["Größe\0? committed"]).await;
    let view = get(
        &inspector,
        &format!("turn?turn={}", rows[0]["id"].as_str().unwrap()),
    )
    .await;
    assert_eq!(view["committed"].as_array().unwrap().len(), 4);
    assert_eq!(get(&inspector, "waiting").await["sessions"], json!([]));
    Ok(())
}

#[tokio::test]
async fn an_sqlite_file_of_0_1_is_read_and_left_as_it_is() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("old.db");
    let before = std::fs::read(format!("{FIXTURES}/schema-1.sqlite"))?;
    std::fs::write(&path, &before)?;
    check_read_only(SqliteStore::open_read_only(&path).await?).await?;
    assert!(std::fs::read(&path)? == before);
    Ok(())
}

#[tokio::test]
async fn so_is_a_postgres_database_of_0_1() -> Result<()> {
    let Some(admin) = callspec::testkit::service("DATABASE_URL") else {
        return Ok(());
    };
    let run = async |url: &str, sql: String| {
        let pool = PgPool::connect(url).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql))
            .fetch_all(&pool)
            .await
            .unwrap()
    };
    let name = format!("callspec_test_{}", Uuid::new_v4().simple());
    run(&admin, format!("CREATE DATABASE {name}")).await;
    let url = format!(
        "{admin}{}dbname={name}",
        if admin.contains('?') { '&' } else { '?' }
    );
    let refusal = PostgresStore::connect_read_only(&url).await.unwrap_err();
    assert!(refusal.to_string().contains("is no store"));

    run(
        &url,
        std::fs::read_to_string(format!("{FIXTURES}/schema-1.postgres.sql"))?,
    )
    .await;
    check_read_only(PostgresStore::connect_read_only(&url).await?).await?;
    assert_eq!(
        run(&url, "SELECT version FROM callspec_migrations".into())
            .await
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn the_program_says_why_it_cannot_start() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = |arguments: &str| {
        let mut program = Command::new(env!("CARGO_BIN_EXE_callspec-inspect"));
        program
            .current_dir(folder.path())
            .args(arguments.split(' '))
            .kill_on_drop(true);
        program
    };
    drop(SqliteStore::open(folder.path().join("chat.db")).await?);
    std::fs::write(folder.path().join("empty.db"), "")?;
    std::fs::write(
        folder.path().join("notes.txt"),
        "Not a database, but long enough to be taken for one.",
    )?;
    for (arguments, why) in [
        ("missing.db", "missing.db"),
        ("empty.db", "is no store"),
        ("notes.txt", "not a database"),
        ("mysql://db/app", "must look like postgres://"),
        ("chat.db --listen 0.0.0.0:0", "needs --key"),
        ("chat.db --listen 127.0.0.1:0 --key=", "not empty"),
    ] {
        let output = program(arguments).output().await?;
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && printed.contains(why),
            "{arguments}: {printed}"
        );
    }
    assert!(!folder.path().join("missing.db").exists());

    let mut running = program("chat.db --listen 127.0.0.1:0")
        .stdout(Stdio::piped())
        .spawn()?;
    let line = BufReader::new(running.stdout.take().unwrap())
        .lines()
        .next_line()
        .await?;
    assert!(
        line.unwrap()
            .starts_with("The inspector is at http://127.0.0.1:")
    );
    Ok(())
}
