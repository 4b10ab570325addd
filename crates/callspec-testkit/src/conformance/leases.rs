use callspec_core::Error::{LeaseLost, SessionBusy};
use callspec_core::store::Lease;

use super::{BRIEF, Checked, LONG, Pair, checks, outlast_brief, want};

checks![
    a_lease_excludes_others,
    a_lease_does_not_create_its_session,
    an_expired_lease_can_be_taken_and_its_holder_is_fenced,
    an_expired_lease_that_nobody_took_still_counts,
    a_write_keeps_or_releases_the_lease,
    a_write_with_no_token_ignores_the_lease,
];

async fn a_lease_excludes_others(pair: Pair) -> Checked {
    let mine = pair.lease(LONG);
    let theirs = pair.lease(LONG);
    pair.a.acquire(&mine).await?;
    want!(pair.b.acquire(&theirs).await, is Err(SessionBusy));
    want!(pair.b.renew(&theirs).await, is Err(LeaseLost));
    want!(pair.b.acquire(&mine).await, is Ok(_));
    want!(pair.b.acquire(&pair.child("2").lease(BRIEF)).await, is Ok(_));
    pair.b.release(&theirs).await?;
    want!(pair.b.acquire(&theirs).await, is Err(SessionBusy));
    pair.a.release(&mine).await?;
    want!(pair.a.renew(&mine).await, is Err(LeaseLost));
    want!(pair.b.acquire(&theirs).await, is Ok(_));
    Ok(pair.b.release(&theirs).await?)
}

async fn a_lease_does_not_create_its_session(pair: Pair) -> Checked {
    let lease = pair.lease(LONG);
    want!(pair.a.acquire(&lease).await?, None);
    want!(pair.version().await?, None);
    let version = pair.a.write(&pair.fenced("one", &lease, true)).await?;
    want!(
        pair.b.acquire(&lease).await?.map(|session| session.version),
        Some(version)
    );
    pair.b.release(&lease).await?;
    want!(pair.version().await?, Some(version));
    Ok(())
}

async fn an_expired_lease_can_be_taken_and_its_holder_is_fenced(pair: Pair) -> Checked {
    let dead = pair.lease(BRIEF);
    let heir = pair.lease(LONG);
    pair.a.acquire(&dead).await?;
    outlast_brief().await;
    pair.b.acquire(&heir).await?;
    want!(pair.a.renew(&dead).await, is Err(LeaseLost));
    want!(pair.a.write(&pair.fenced("zombie", &dead, true)).await, is Err(LeaseLost));
    want!(pair.a.write(&pair.fenced("zombie", &dead, false)).await, is Err(LeaseLost));
    pair.b.write(&pair.fenced("heir", &heir, true)).await?;
    want!(pair.a.write(&pair.fenced("zombie", &dead, true)).await, is Err(LeaseLost));
    want!(pair.keys("log").await?, ["heir"]);
    Ok(())
}

async fn an_expired_lease_that_nobody_took_still_counts(pair: Pair) -> Checked {
    let lease = pair.lease(BRIEF);
    pair.a.acquire(&lease).await?;
    outlast_brief().await;
    pair.a.write(&pair.fenced("late", &lease, false)).await?;
    let extended = Lease {
        ttl: LONG,
        ..lease.clone()
    };
    pair.a.renew(&extended).await?;
    outlast_brief().await;
    want!(pair.b.acquire(&pair.lease(LONG)).await, is Err(SessionBusy));
    Ok(pair.a.release(&lease).await?)
}

async fn a_write_keeps_or_releases_the_lease(pair: Pair) -> Checked {
    let lease = pair.lease(LONG);
    pair.a.acquire(&lease).await?;
    pair.a.write(&pair.fenced("kept", &lease, false)).await?;
    want!(pair.b.acquire(&pair.lease(BRIEF)).await, is Err(SessionBusy));
    pair.a.write(&pair.fenced("released", &lease, true)).await?;
    want!(pair.a.write(&pair.fenced("again", &lease, true)).await, is Err(LeaseLost));
    want!(pair.b.acquire(&pair.lease(BRIEF)).await, is Ok(Some(_)));
    want!(pair.keys("log").await?, ["kept", "released"]);
    Ok(())
}

async fn a_write_with_no_token_ignores_the_lease(pair: Pair) -> Checked {
    let lease = pair.lease(LONG);
    pair.a.acquire(&lease).await?;
    pair.b.write(&pair.put("aside")).await?;
    pair.a.write(&pair.fenced("turn", &lease, true)).await?;
    want!(pair.keys("log").await?, ["aside", "turn"]);
    Ok(())
}
