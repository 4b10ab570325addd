use std::time::{Duration, SystemTime};

use callspec_core::Error::{Conflict, LeaseLost};
use callspec_core::store::{Expect, List, SessionStoreExt, Write};

use super::{Checked, LONG, Pair, checks, want};

checks![
    the_owner_is_set_once,
    sessions_are_listed_in_pages,
    a_deleted_session_leaves_nothing,
    an_export_comes_back_whole,
    only_idle_unleased_sessions_are_pruned,
];

async fn the_owner_is_set_once(p: Pair) -> Checked {
    p.a.write(&Write {
        owner: Some("first".into()),
        ..p.put("one")
    })
    .await?;
    p.a.write(&Write {
        owner: Some("second".into()),
        ..p.put("two")
    })
    .await?;
    let session = p.b.session(&p.id).await?.ok_or("the session is missing")?;
    want!(
        (session.owner.as_deref(), session.metadata.as_str()),
        (Some("first"), "")
    );
    let skew = session
        .updated_at
        .duration_since(SystemTime::now())
        .unwrap_or_else(|past| past.duration());
    want!(skew < LONG, true);
    Ok(())
}

async fn sessions_are_listed_in_pages(p: Pair) -> Checked {
    let (owner, prefix) = (Some(p.id.clone()), p.child("/").id);
    // In byte order. The last lies outside the prefix.
    let ids =
        ["/", "/\0", "/%", "/B", "/a", "/a\0", "/é", "/🦀", "0"].map(|suffix| p.child(suffix).id);
    for id in ids.iter().rev() {
        p.a.write(&Write {
            owner: owner.clone(),
            ..Write::new(id, Vec::new())
        })
        .await?;
    }
    p.a.write(&Write {
        owner: Some("another".into()),
        ..p.child("/c").put("one")
    })
    .await?;
    p.a.acquire(&p.child("/leased only").lease(super::BRIEF))
        .await?;
    for descending in [false, true] {
        let mut query = List {
            owner: owner.clone(),
            prefix: prefix.clone(),
            descending,
            ..List::first(3)
        };
        let mut listed = Vec::new();
        for size in [3, 3, 2, 0] {
            let page = p.b.list(&query).await?;
            want!(page.len(), size);
            listed.extend(page.into_iter().map(|session| session.id));
            query.after = listed.last().cloned();
        }
        if descending {
            listed.reverse();
        }
        want!(listed, &ids[..8]);
    }
    want!(
        p.b.list(&List {
            prefix: prefix.clone(),
            ..List::first(100)
        })
        .await?
        .len(),
        9
    );
    want!(
        p.b.list(&List {
            owner,
            ..List::first(100)
        })
        .await?
        .len(),
        9
    );
    want!(
        p.b.list(&List {
            prefix,
            after: Some(ids[8].clone()),
            ..List::first(100)
        })
        .await?
        .len(),
        0
    );
    Ok(())
}

async fn a_deleted_session_leaves_nothing(p: Pair) -> Checked {
    let (lease, neighbour) = (p.lease(LONG), p.child("2"));
    let before =
        p.a.write(&Write {
            owner: Some(p.id.clone()),
            ..p.put("old")
        })
        .await?;
    p.a.write(&neighbour.put("kept")).await?;
    p.a.acquire(&lease).await?;
    want!(
        (p.b.delete(&p.id).await?, p.b.delete(&p.id).await?),
        (true, false)
    );
    want!(p.a.write(&p.fenced("ghost", &lease, true)).await, is Err(LeaseLost));
    want!(p.version().await?, None);
    want!(
        p.b.list(&List {
            owner: Some(p.id.clone()),
            ..List::first(9)
        })
        .await?
        .len(),
        0
    );

    want!(p.b.write(&p.put("new")).await? == before, false);
    want!(p.a.write(&Write { expect: Expect::Version(before), ..p.put("stale") }).await, is Err(Conflict));
    want!(
        (p.keys("log").await?, neighbour.keys("log").await?),
        (vec!["new".to_owned()], vec!["kept".to_owned()])
    );
    Ok(())
}

async fn an_export_comes_back_whole(p: Pair) -> Checked {
    p.a.write(&Write {
        owner: Some("someone".into()),
        metadata: Some("{}".into()),
        ..p.put("z")
    })
    .await?;
    p.a.write(&p.put("a\0")).await?;
    let export = p.a.export(&p.id).await?.ok_or("the session is missing")?;
    want!(p.b.import(&export).await, is Err(Conflict));
    p.a.delete(&p.id).await?;
    p.b.import(&export).await?;
    want!(p.keys("log").await?, ["z", "a\0"]);
    want!(p.a.export(&p.id).await?, Some(export));
    Ok(())
}

async fn only_idle_unleased_sessions_are_pruned(p: Pair) -> Checked {
    const IDLE: Duration = Duration::from_millis(1500);
    let [idle, leased, fresh] = ["-idle", "-leased", "-fresh"].map(|suffix| p.child(suffix));
    for session in [&idle, &leased, &fresh] {
        p.a.write(&session.put("one")).await?;
    }
    p.a.acquire(&leased.lease(LONG)).await?;
    want!(p.b.prune(Duration::MAX).await?, 0);
    tokio::time::sleep(IDLE + super::BRIEF).await;
    p.a.write(&fresh.put("two")).await?;
    want!(p.b.prune(IDLE).await? >= 1, true);
    want!(
        (idle.version().await?, idle.keys("log").await?.len()),
        (None, 0)
    );
    want!(
        (
            leased.keys("log").await?.len(),
            fresh.keys("log").await?.len()
        ),
        (1, 2)
    );
    Ok(p.a.delete(&leased.id).await.map(drop)?)
}
