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

async fn a_lease_excludes_others(p: Pair) -> Checked {
    let (mine, theirs) = (p.lease(LONG), p.lease(LONG));
    p.a.acquire(&mine).await?;
    want!(p.b.acquire(&theirs).await, is Err(SessionBusy));
    want!(p.b.renew(&theirs).await, is Err(LeaseLost));
    want!(p.b.acquire(&mine).await, is Ok(_));
    want!(p.b.acquire(&p.child("2").lease(BRIEF)).await, is Ok(_));
    p.b.release(&theirs).await?;
    want!(p.b.acquire(&theirs).await, is Err(SessionBusy));
    p.a.release(&mine).await?;
    want!(p.a.renew(&mine).await, is Err(LeaseLost));
    want!(p.b.acquire(&theirs).await, is Ok(_));
    Ok(p.b.release(&theirs).await?)
}

async fn a_lease_does_not_create_its_session(p: Pair) -> Checked {
    let lease = p.lease(LONG);
    want!(p.a.acquire(&lease).await?, None);
    want!(p.version().await?, None);
    let version = p.a.write(&p.fenced("one", &lease, true)).await?;
    want!(
        p.b.acquire(&lease).await?.map(|session| session.version),
        Some(version)
    );
    p.b.release(&lease).await?;
    want!(p.version().await?, Some(version));
    Ok(())
}

async fn an_expired_lease_can_be_taken_and_its_holder_is_fenced(p: Pair) -> Checked {
    let (dead, heir) = (p.lease(BRIEF), p.lease(LONG));
    p.a.acquire(&dead).await?;
    outlast_brief().await;
    p.b.acquire(&heir).await?;
    want!(p.a.renew(&dead).await, is Err(LeaseLost));
    want!(p.a.write(&p.fenced("zombie", &dead, true)).await, is Err(LeaseLost));
    want!(p.a.write(&p.fenced("zombie", &dead, false)).await, is Err(LeaseLost));
    p.b.write(&p.fenced("heir", &heir, true)).await?;
    want!(p.a.write(&p.fenced("zombie", &dead, true)).await, is Err(LeaseLost));
    want!(p.keys("log").await?, ["heir"]);
    Ok(())
}

async fn an_expired_lease_that_nobody_took_still_counts(p: Pair) -> Checked {
    let lease = p.lease(BRIEF);
    p.a.acquire(&lease).await?;
    outlast_brief().await;
    p.a.write(&p.fenced("late", &lease, false)).await?;
    p.a.renew(&Lease {
        ttl: LONG,
        ..lease.clone()
    })
    .await?;
    outlast_brief().await;
    want!(p.b.acquire(&p.lease(LONG)).await, is Err(SessionBusy));
    Ok(p.a.release(&lease).await?)
}

async fn a_write_keeps_or_releases_the_lease(p: Pair) -> Checked {
    let lease = p.lease(LONG);
    p.a.acquire(&lease).await?;
    p.a.write(&p.fenced("kept", &lease, false)).await?;
    want!(p.b.acquire(&p.lease(BRIEF)).await, is Err(SessionBusy));
    p.a.write(&p.fenced("released", &lease, true)).await?;
    want!(p.a.write(&p.fenced("again", &lease, true)).await, is Err(LeaseLost));
    want!(p.b.acquire(&p.lease(BRIEF)).await, is Ok(Some(_)));
    want!(p.keys("log").await?, ["kept", "released"]);
    Ok(())
}

async fn a_write_with_no_token_ignores_the_lease(p: Pair) -> Checked {
    let lease = p.lease(LONG);
    p.a.acquire(&lease).await?;
    p.b.write(&p.put("aside")).await?;
    p.a.write(&p.fenced("turn", &lease, true)).await?;
    want!(p.keys("log").await?, ["aside", "turn"]);
    Ok(())
}
