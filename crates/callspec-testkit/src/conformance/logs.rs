use callspec_core::Error::{Conflict, LeaseLost};
use callspec_core::store::{Change, Entry, Expect, Select, SessionStoreExt, Write};

use super::{Checked, LONG, Pair, checks, want};

checks![
    random_changes_match_a_model,
    a_refused_write_changes_nothing,
    any_text_survives
];

async fn random_changes_match_a_model(pair: Pair) -> Checked {
    const LOGS: [&str; 2] = ["a", "ab"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut model: [Vec<Entry>; 2] = Default::default();
    for round in 0..60 {
        let changes = (0..random.usize(1..8)).map(|step| {
            let which = random.usize(..2);
            let key = format!("k{}", random.u32(..40));
            let log = LOGS[which].to_owned();
            let entries = &mut model[which];
            let last = entries.last().map_or(0, |entry| entry.position);
            match random.u32(..16) {
                0 => {
                    let after = random.u32(..=last);
                    entries.retain(|entry| entry.position <= after);
                    Change::Cut { log, after }
                }
                1..4 => {
                    entries.retain(|entry| entry.key != key);
                    Change::Remove { log, key }
                }
                _ => {
                    let data = format!("{round}.{step}");
                    match entries.iter_mut().find(|entry| entry.key == key) {
                        Some(entry) => entry.data.clone_from(&data),
                        None => entries.push(Entry {
                            position: last + 1,
                            key: key.clone(),
                            data: data.clone(),
                        }),
                    }
                    Change::Put { log, key, data }
                }
            }
        });
        pair.a
            .write(&Write::new(&pair.id, changes.collect()))
            .await?;

        for (log, entries) in LOGS.iter().zip(&model) {
            want!(&pair.b.read_all(&pair.id, log).await?, entries);
            let position = random.u32(..20);
            let limit = random.u32(..12);
            let key = format!("k{}", random.u32(..40));
            let after = entries
                .iter()
                .filter(|entry| entry.position > position)
                .take(limit as usize);
            want!(
                pair.b
                    .read(&pair.id, log, &Select::After { position, limit })
                    .await?,
                Vec::from_iter(after.cloned())
            );
            let position = if random.bool() { u32::MAX } else { position };
            let before = entries
                .iter()
                .rev()
                .filter(|entry| entry.position < position)
                .take(limit as usize);
            want!(
                pair.b
                    .read(&pair.id, log, &Select::Before { position, limit })
                    .await?,
                Vec::from_iter(before.cloned())
            );
            want!(
                pair.b.find(&pair.id, log, &key).await?,
                entries.iter().find(|entry| entry.key == key).cloned()
            );
        }
    }
    let empty_a = Change::Cut {
        log: "a".into(),
        after: 0,
    };
    let changes = vec![Change::put("ab", "k", ""), empty_a];
    pair.a.write(&Write::new(&pair.id, changes)).await?;
    want!(pair.b.logs(&pair.id).await?, ["ab"]);
    want!(pair.child("-absent").keys("a").await?.len(), 0);
    Ok(())
}

async fn a_refused_write_changes_nothing(pair: Pair) -> Checked {
    let create = Write {
        expect: Expect::Absent,
        metadata: Some("kept".into()),
        ..pair.put("one")
    };
    let old = pair.a.write(&create).await?;
    let update = Write {
        expect: Expect::Version(old),
        ..pair.put("two")
    };
    let current = pair.b.write(&update).await?;
    want!(
        (current.incarnation, current.writes),
        (old.incarnation, old.writes + 1)
    );

    let lease = pair.lease(LONG);
    pair.a.acquire(&lease).await?;
    let refused = Write {
        metadata: Some("lost".into()),
        ..pair.fenced("three", &lease, true)
    };
    let stale = Write {
        expect: Expect::Version(old),
        ..refused.clone()
    };
    want!(pair.a.write(&stale).await, is Err(Conflict));
    let create_again = Write {
        expect: Expect::Absent,
        ..refused.clone()
    };
    want!(pair.a.write(&create_again).await, is Err(Conflict));
    let stranger = Write {
        lease: Some(pair.lease(LONG).token),
        expect: Expect::Absent,
        ..refused
    };
    want!(pair.a.write(&stranger).await, is Err(LeaseLost));
    want!(
        pair.b
            .session(&pair.id)
            .await?
            .map(|session| (session.version, session.metadata)),
        Some((current, "kept".to_owned()))
    );
    want!(pair.keys("log").await?, ["one", "two"]);
    want!(pair.a.renew(&lease).await, is Ok(()));

    let absent = pair.child("-absent");
    let update_absent = Write {
        expect: Expect::Version(old),
        ..absent.put("one")
    };
    want!(pair.a.write(&update_absent).await, is Err(Conflict));
    want!(absent.version().await?, None);
    Ok(pair.a.release(&lease).await?)
}

async fn any_text_survives(pair: Pair) -> Checked {
    let texts = [
        "\0",
        "\0a",
        "\0b",
        "a",
        "A",
        "a ",
        "é",
        "e\u{301}",
        "請求 مرحبا 🦀",
        "'; --\\%_\"\r\n",
        "007",
        ":{}*?[",
    ];
    for text in texts {
        let changes = vec![
            Change::put(text, text, text),
            Change::put(text, "large", text.repeat(20_000)),
        ];
        let write = Write {
            owner: Some(text.into()),
            metadata: Some(text.into()),
            expect: Expect::Absent,
            ..Write::new(pair.child(text).id, changes)
        };
        pair.a.write(&write).await?;
    }
    for text in texts {
        let id = pair.child(text).id;
        let session = pair.b.session(&id).await?.ok_or("a session is missing")?;
        want!(
            (
                &session.id,
                session.owner.as_deref(),
                session.metadata.as_str()
            ),
            (&id, Some(text), text)
        );
        want!(pair.b.logs(&id).await?, [text]);
        want!(
            pair.b.find(&id, text, text).await?,
            Some(Entry {
                position: 1,
                key: text.into(),
                data: text.into()
            })
        );
        want!(
            pair.b
                .find(&id, text, "large")
                .await?
                .map(|entry| entry.data),
            Some(text.repeat(20_000))
        );
    }
    Ok(())
}
