use callspec_core::Error::{Conflict, LeaseLost};
use callspec_core::store::{Change, Entry, Expect, Select, SessionStoreExt, Write};

use super::{Checked, LONG, Pair, checks, want};

checks![
    random_changes_match_a_model,
    a_refused_write_changes_nothing,
    any_text_survives
];

async fn random_changes_match_a_model(p: Pair) -> Checked {
    const LOGS: [&str; 2] = ["a", "ab"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut model: [Vec<Entry>; 2] = Default::default();
    for round in 0..60 {
        let changes = (0..random.usize(1..8)).map(|step| {
            let (which, key) = (random.usize(..2), format!("k{}", random.u32(..40)));
            let (log, entries) = (LOGS[which].to_owned(), &mut model[which]);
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
        p.a.write(&Write::new(&p.id, changes.collect())).await?;

        for (log, entries) in LOGS.iter().zip(&model) {
            want!(&p.b.read_all(&p.id, log).await?, entries);
            let (position, limit, key) = (
                random.u32(..20),
                random.u32(..12),
                format!("k{}", random.u32(..40)),
            );
            let after = entries
                .iter()
                .filter(|entry| entry.position > position)
                .take(limit as usize);
            want!(
                p.b.read(&p.id, log, &Select::After { position, limit })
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
                p.b.read(&p.id, log, &Select::Before { position, limit })
                    .await?,
                Vec::from_iter(before.cloned())
            );
            want!(
                p.b.find(&p.id, log, &key).await?,
                entries.iter().find(|entry| entry.key == key).cloned()
            );
        }
    }
    p.a.write(&Write::new(
        &p.id,
        vec![
            Change::put("ab", "k", ""),
            Change::Cut {
                log: "a".into(),
                after: 0,
            },
        ],
    ))
    .await?;
    want!(p.b.logs(&p.id).await?, ["ab"]);
    want!(p.child("-absent").keys("a").await?.len(), 0);
    Ok(())
}

async fn a_refused_write_changes_nothing(p: Pair) -> Checked {
    let old =
        p.a.write(&Write {
            expect: Expect::Absent,
            metadata: Some("kept".into()),
            ..p.put("one")
        })
        .await?;
    let current =
        p.b.write(&Write {
            expect: Expect::Version(old),
            ..p.put("two")
        })
        .await?;
    want!(
        (current.incarnation, current.writes),
        (old.incarnation, old.writes + 1)
    );

    let lease = p.lease(LONG);
    p.a.acquire(&lease).await?;
    let refused = Write {
        metadata: Some("lost".into()),
        ..p.fenced("three", &lease, true)
    };
    want!(p.a.write(&Write { expect: Expect::Version(old), ..refused.clone() }).await, is Err(Conflict));
    want!(p.a.write(&Write { expect: Expect::Absent, ..refused.clone() }).await, is Err(Conflict));
    let stranger = Write {
        lease: Some(p.lease(LONG).token),
        expect: Expect::Absent,
        ..refused
    };
    want!(p.a.write(&stranger).await, is Err(LeaseLost));
    want!(
        p.b.session(&p.id).await?.map(|s| (s.version, s.metadata)),
        Some((current, "kept".to_owned()))
    );
    want!(p.keys("log").await?, ["one", "two"]);
    want!(p.a.renew(&lease).await, is Ok(()));

    let absent = p.child("-absent");
    want!(p.a.write(&Write { expect: Expect::Version(old), ..absent.put("one") }).await, is Err(Conflict));
    want!(absent.version().await?, None);
    Ok(p.a.release(&lease).await?)
}

async fn any_text_survives(p: Pair) -> Checked {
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
        let write = Write::new(p.child(text).id, changes);
        p.a.write(&Write {
            owner: Some(text.into()),
            metadata: Some(text.into()),
            expect: Expect::Absent,
            ..write
        })
        .await?;
    }
    for text in texts {
        let id = p.child(text).id;
        let session = p.b.session(&id).await?.ok_or("a session is missing")?;
        want!(
            (
                &session.id,
                session.owner.as_deref(),
                session.metadata.as_str()
            ),
            (&id, Some(text), text)
        );
        want!(p.b.logs(&id).await?, [text]);
        want!(
            p.b.find(&id, text, text).await?,
            Some(Entry {
                position: 1,
                key: text.into(),
                data: text.into()
            })
        );
        want!(
            p.b.find(&id, text, "large").await?.map(|entry| entry.data),
            Some(text.repeat(20_000))
        );
    }
    Ok(())
}
