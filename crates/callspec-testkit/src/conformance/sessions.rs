use std::time::{Duration, SystemTime};

use callspec_core::Error::{Conflict, LeaseLost};
use callspec_core::store::{Expect, List, SessionStoreExt, Write};

use super::{Checked, LONG, Pair, checks, want};

checks![
    the_owner_is_set_once,
    sessions_are_listed_in_pages,
    waiting_sessions_are_listed,
    versions_come_in_the_order_asked,
    changes_are_taken_only_from_a_write_that_succeeds,
    a_log_is_read_from_several_at_once,
    a_deleted_session_leaves_nothing,
    an_export_comes_back_whole,
    only_idle_unleased_sessions_are_pruned,
];

async fn a_log_is_read_from_several_at_once(pair: Pair) -> Checked {
    let [first, missing, second] = ["a", "b", "c"].map(|name| pair.child(name).id);
    for id in [&first, &second] {
        let changes =
            ["1", "2", "3"].map(|key| callspec_core::store::Change::put("notes", key, id));
        pair.a.write(&Write::new(id, changes.to_vec())).await?;
    }
    let starts = [(second.clone(), 2), (missing, 0), (first.clone(), 0)];
    let found = pair.b.read_each("notes", &starts, 2).await?;
    let describe = |entry: &callspec_core::store::Entry| {
        (entry.position, entry.key.clone(), entry.data.clone())
    };
    let found = Vec::from_iter(
        found
            .iter()
            .map(|entries| Vec::from_iter(entries.iter().map(describe))),
    );
    let entry = |position: u32, id: &String| (position, position.to_string(), id.clone());
    want!(
        found,
        [
            vec![entry(3, &second)],
            vec![],
            vec![entry(1, &first), entry(2, &first)]
        ]
    );
    want!(pair.b.read_each("other", &starts, 2).await?.concat(), []);
    Ok(())
}

async fn versions_come_in_the_order_asked(pair: Pair) -> Checked {
    let [first, missing, second] = ["a", "b", "c"].map(|name| pair.child(name));
    pair.a.write(&first.put("one")).await?;
    let of_first = pair.a.write(&first.put("two")).await?;
    let of_second = pair.a.write(&second.put("one")).await?;
    let versions = pair.b.versions(&[second.id, missing.id, first.id]).await?;
    want!(versions, [Some(of_second), None, Some(of_first)]);
    Ok(())
}

async fn changes_are_taken_only_from_a_write_that_succeeds(pair: Pair) -> Checked {
    let first = pair.a.write(&pair.put("one")).await?;
    let mut write = Write {
        expect: Expect::Absent,
        ..pair.put("two")
    };
    let as_given = write.clone();
    want!(
        matches!(pair.a.write_taking(&mut write).await, Err(Conflict)),
        true
    );
    want!(&write.changes, &as_given.changes);

    write.expect = Expect::Version(first);
    pair.a.write_taking(&mut write).await?;
    want!(pair.keys("log").await?, ["one", "two"]);
    Ok(())
}

async fn waiting_sessions_are_listed(pair: Pair) -> Checked {
    let waiting = format!("{{{}}}", callspec_core::store::WAITING_MARK);
    let set = async |name: &str, owner: &str, metadata: &str| {
        let write = Write {
            owner: Some(owner.into()),
            metadata: Some(metadata.into()),
            ..pair.child(name).put("one")
        };
        pair.a.write(&write).await
    };
    for (name, owner) in [
        ("a", "ana"),
        ("b", "ana"),
        ("c", "bo"),
        ("d", "ana"),
        ("e", "bo"),
    ] {
        set(name, owner, &waiting).await?;
    }
    set("b", "ana", "{}").await?;
    pair.a.delete(&pair.child("e").id).await?;

    let names = async |query: List| -> callspec_core::Result<String> {
        let sessions = pair.b.list_waiting(&query).await?;
        Ok(sessions
            .iter()
            .map(|session| session.id.replace(&pair.id, ""))
            .collect())
    };
    let first = |limit| List {
        prefix: pair.id.clone(),
        ..List::first(limit)
    };
    want!(names(first(9)).await?, "acd");
    want!(
        names(List {
            descending: true,
            ..first(2)
        })
        .await?,
        "dc"
    );
    want!(
        names(List {
            owner: Some("ana".into()),
            ..first(9)
        })
        .await?,
        "ad"
    );
    want!(
        names(List {
            after: Some(pair.child("a").id),
            ..first(1)
        })
        .await?,
        "c"
    );
    Ok(())
}

async fn the_owner_is_set_once(pair: Pair) -> Checked {
    let first = Write {
        owner: Some("first".into()),
        ..pair.put("one")
    };
    pair.a.write(&first).await?;
    let second = Write {
        owner: Some("second".into()),
        ..pair.put("two")
    };
    pair.a.write(&second).await?;
    let session = pair
        .b
        .session(&pair.id)
        .await?
        .ok_or("the session is missing")?;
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

async fn sessions_are_listed_in_pages(pair: Pair) -> Checked {
    let owner = Some(pair.id.clone());
    let prefix = pair.child("/").id;
    // In byte order. The last lies outside the prefix.
    let ids = ["/", "/\0", "/%", "/B", "/a", "/a\0", "/é", "/🦀", "0"]
        .map(|suffix| pair.child(suffix).id);
    for id in ids.iter().rev() {
        let create = Write {
            owner: owner.clone(),
            ..Write::new(id, Vec::new())
        };
        pair.a.write(&create).await?;
    }
    let foreign = Write {
        owner: Some("another".into()),
        ..pair.child("/c").put("one")
    };
    pair.a.write(&foreign).await?;
    pair.a
        .acquire(&pair.child("/leased only").lease(super::BRIEF))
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
            let page = pair.b.list(&query).await?;
            want!(page.len(), size);
            listed.extend(page.into_iter().map(|session| session.id));
            query.after = listed.last().cloned();
        }
        if descending {
            listed.reverse();
        }
        want!(listed, &ids[..8]);
    }
    let by_prefix = List {
        prefix: prefix.clone(),
        ..List::first(100)
    };
    want!(pair.b.list(&by_prefix).await?.len(), 9);
    let by_owner = List {
        owner,
        ..List::first(100)
    };
    want!(pair.b.list(&by_owner).await?.len(), 9);
    let past_the_prefix = List {
        prefix,
        after: Some(ids[8].clone()),
        ..List::first(100)
    };
    want!(pair.b.list(&past_the_prefix).await?.len(), 0);
    Ok(())
}

async fn a_deleted_session_leaves_nothing(pair: Pair) -> Checked {
    let lease = pair.lease(LONG);
    let neighbour = pair.child("2");
    let create = Write {
        owner: Some(pair.id.clone()),
        ..pair.put("old")
    };
    let before = pair.a.write(&create).await?;
    pair.a.write(&neighbour.put("kept")).await?;
    pair.a.acquire(&lease).await?;
    want!(
        (
            pair.b.delete(&pair.id).await?,
            pair.b.delete(&pair.id).await?
        ),
        (true, false)
    );
    want!(pair.a.write(&pair.fenced("ghost", &lease, true)).await, is Err(LeaseLost));
    want!(pair.version().await?, None);
    let by_owner = List {
        owner: Some(pair.id.clone()),
        ..List::first(9)
    };
    want!(pair.b.list(&by_owner).await?.len(), 0);

    want!(pair.b.write(&pair.put("new")).await? == before, false);
    let stale = Write {
        expect: Expect::Version(before),
        ..pair.put("stale")
    };
    want!(pair.a.write(&stale).await, is Err(Conflict));
    want!(
        (pair.keys("log").await?, neighbour.keys("log").await?),
        (vec!["new".to_owned()], vec!["kept".to_owned()])
    );
    Ok(())
}

async fn an_export_comes_back_whole(pair: Pair) -> Checked {
    let create = Write {
        owner: Some("someone".into()),
        metadata: Some("{}".into()),
        ..pair.put("z")
    };
    pair.a.write(&create).await?;
    pair.a.write(&pair.put("a\0")).await?;
    let export = pair
        .a
        .export(&pair.id)
        .await?
        .ok_or("the session is missing")?;
    want!(pair.b.import(&export).await, is Err(Conflict));
    pair.a.delete(&pair.id).await?;
    pair.b.import(&export).await?;
    want!(pair.keys("log").await?, ["z", "a\0"]);
    want!(pair.a.export(&pair.id).await?, Some(export));
    Ok(())
}

async fn only_idle_unleased_sessions_are_pruned(pair: Pair) -> Checked {
    const IDLE: Duration = Duration::from_millis(1500);
    let [idle, leased, fresh] = ["-idle", "-leased", "-fresh"].map(|suffix| pair.child(suffix));
    for session in [&idle, &leased, &fresh] {
        pair.a.write(&session.put("one")).await?;
    }
    pair.a.acquire(&leased.lease(LONG)).await?;
    want!(pair.b.prune(Duration::MAX).await?, 0);
    tokio::time::sleep(IDLE + super::BRIEF).await;
    let written = tokio::time::Instant::now();
    pair.a.write(&fresh.put("two")).await?;
    want!(pair.b.prune(IDLE).await? >= 1, true);
    // A machine that stalls here makes that session idle too.
    if written.elapsed() < IDLE {
        want!(fresh.keys("log").await?.len(), 2);
    }
    want!(
        (idle.version().await?, idle.keys("log").await?.len()),
        (None, 0)
    );
    want!(leased.keys("log").await?.len(), 1);
    pair.a.delete(&leased.id).await?;
    Ok(())
}
