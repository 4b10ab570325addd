use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::{Change, Session};
use callspec::{BoxFuture, Companion, Metadata};

use crate::common::*;

/// Notes the start and the end of a turn under its name.
struct Clerk(&'static str);

impl Companion<String> for Clerk {
    fn begin<'a>(
        &'a self,
        _: &'a dyn SessionStore,
        _: Option<&'a Session>,
    ) -> BoxFuture<'a, Result<(Vec<Change>, Metadata)>> {
        Box::pin(async move {
            if self.0 == "refuser" {
                return Err(Error::Input("not today".into()));
            }
            Ok((
                vec![Change::put("notes", format!("{} began", self.0), "")],
                Metadata::new(),
            ))
        })
    }

    fn end(&self, _: Result<&String, &Error>) -> Vec<Change> {
        vec![Change::put("notes", format!("{} ended", self.0), "")]
    }
}

#[tokio::test(start_paused = true)]
async fn companions_share_a_turn_and_any_of_them_can_refuse_it() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let notes = async || -> Result<Vec<String>> {
        let entries = runner
            .session_store()
            .unwrap()
            .read_all("s", "notes")
            .await?;
        Ok(entries.into_iter().map(|entry| entry.key).collect())
    };
    let turn = || runner.run("s", "Go").companion(Arc::new(Clerk("a")));

    refusal(
        turn().companion(Arc::new(Clerk("refuser"))).await,
        "not today",
    );
    assert_eq!(notes().await?, NOTHING);
    turn().companion(Arc::new(Clerk("b"))).await?;
    assert_eq!(notes().await?, ["a began", "b began", "a ended", "b ended"]);
    Ok(())
}
