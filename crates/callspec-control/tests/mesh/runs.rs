//! The list of runs that the dashboard shows.

use std::time::UNIX_EPOCH;

use callspec::prelude::*;
use callspec::store::{PgPool, Uuid};
use callspec_control::{Config, ControlPlane};
use serde_json::Value;

use crate::rig::*;

/// The ids on every page of a search.
async fn all_pages(api: &Api, query: &str) -> Vec<String> {
    let mut ids = Vec::new();
    let mut before = String::new();
    loop {
        let page = api
            .get(&format!("ui/v1/runs?{query}&before={before}"))
            .await;
        ids.extend(
            page["runs"]
                .as_array()
                .expect(query)
                .iter()
                .map(|run| run["run_id"].as_str().unwrap().to_owned()),
        );
        match page["older"].as_str() {
            Some(older) => before = older.to_owned(),
            None => return ids,
        }
    }
}

async fn check_runs(api: &Api) {
    // The plane deletes runs that are old, and takes a start in its future for now.
    let first_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 60_000;
    let root = |run: u32, id: String, status: &str, started_at_ms: u32| {
        json!({
            "execution_id": id, "run_id": format!("r{run:03}"), "agent_node_id": "shop", "depth": 0, "status": status,
            "reasoner_id": if run == 7 { "Prüfen" } else { "sell" }, "started_at_us": (first_ms + u64::from(started_at_ms)) * 1000,
        })
    };
    // Ten at a time start at the same moment, and one has a second root much later.
    let mut events =
        Vec::from_iter((0..120).map(|run| root(run, format!("e{run}"), "succeeded", run / 10)));
    events.push(root(3, "late".into(), "failed", 500));
    events.push(json!({
        "execution_id": "inner", "run_id": "r005", "parent_execution_id": "e5", "depth": 1, "status": "succeeded",
        "agent_node_id": "bank", "reasoner_id": "zählen", "started_at_us": (first_ms + 900) * 1000,
    }));
    let body = String::from_iter(events.iter().map(Value::to_string));
    assert_eq!(
        api.send("/api/v1/workflow/executions/events", Some(body), &[])
            .await
            .0,
        200
    );

    assert_eq!(
        all_pages(api, "").await,
        Vec::from_iter((0..120).rev().map(|run| format!("r{run:03}")))
    );
    assert_eq!(all_pages(api, "status=failed").await, ["r003"]);
    assert_eq!(all_pages(api, "search=+SHOP.PR%C3%9C").await, ["r007"]);
    assert_eq!(all_pages(api, "search=bank.z%C3%A4hlen").await, ["r005"]);
    assert_eq!(all_pages(api, "search=late").await, ["r003"]);
    assert_eq!(all_pages(api, "search=r100").await, ["r100"]);
    assert_eq!(all_pages(api, "search=%25").await, [""; 0]);
    assert_eq!(
        all_pages(api, &format!("from={}&to={}", first_ms + 2, first_ms + 4))
            .await
            .len(),
        20
    );
    assert_eq!(api.graph(&json!("r003")).await["workflow_status"], "failed");
    for query in ["status=odd", "from=today", "before=1", "before=1/%00"] {
        assert_eq!(
            api.send(&format!("/api/ui/v1/runs?{query}"), None, &[])
                .await
                .0,
            400
        );
    }
}

#[tokio::test]
async fn runs_are_listed_once_in_pages_and_found_by_anything() {
    check_runs(&Mesh::start().await.api).await;
}

#[tokio::test]
async fn so_they_are_on_postgres() {
    let Some(admin) = callspec::testkit::service("DATABASE_URL") else {
        return;
    };
    let name = format!("callspec_test_{}", Uuid::new_v4().simple());
    let pool = PgPool::connect(&admin).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&pool)
        .await
        .unwrap();
    let mut config = Config::default();
    config.listen = "127.0.0.1:0".into();
    config.database = format!(
        "{admin}{}dbname={name}",
        if admin.contains('?') { '&' } else { '?' }
    );
    let plane = ControlPlane::start(config).await.unwrap();
    check_runs(&Api(plane.url().to_owned())).await;
}
