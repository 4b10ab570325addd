//! The AI SDK's and AG-UI's own clients against `examples/ui_server`, and its page in two browsers.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xtask::programs::{CHROMIUM, FIREFOX, NodeTools, build_chat_page, npm};
use xtask::services::{Service, free_port, listener, nginx};
use xtask::{root, target};

use crate::test::step;

pub(crate) fn run(postgres_url: &str) -> Result<()> {
    let node = NodeTools::ensure()?;
    let check = |script: &str, url: String| {
        let mut check = node.node(&root().join("xtask/checks/ui").join(script))?;
        step(check.args([
            &url,
            "--header",
            "x-user: ana",
            "--other-header",
            "x-user: bo",
        ]))
    };
    for database in ["checks.db", postgres_url] {
        let server = start(database)?;
        check("ai_sdk_check.mjs", format!("{}/api/chat", server.url))?;
        check("ag_ui_check.mjs", format!("{}/ag-ui", server.url))?;
    }
    let (first, second) = (start(postgres_url)?, start(postgres_url)?);
    let alternating = nginx(&[&first.url, &second.url])?;
    check("ai_sdk_check.mjs", format!("{}/api/chat", alternating.url))?;

    let page = build_chat_page()?;
    step(&mut npm(&page, "run check")?)?;
    step(
        npm(&page, "test")?
            .env("CALLSPEC_UI_SERVER", program())
            .env("CALLSPEC_CHROMIUM", CHROMIUM.ensure()?)
            .env("CALLSPEC_FIREFOX", FIREFOX.ensure()?),
    )
}

fn program() -> PathBuf {
    target().join("debug/examples/ui_server")
}

fn start(database: &str) -> Result<Service> {
    let mut server = Command::new(program());
    let port = free_port()?;
    server.args(["--scenario", "--user-header", "x-user", "--db", database]);
    server.args(["--port", &port.to_string()]);
    listener(server, port)
}
