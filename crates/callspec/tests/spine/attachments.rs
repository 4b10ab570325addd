use callspec::prelude::*;

use crate::common::*;

fn with_photo(text: &str) -> Item {
    Item::user(text).with(Media::bytes("image/png", b"photo"))
}

#[tokio::test(start_paused = true)]
async fn a_call_gets_the_attachments_by_saying_so() -> Result<()> {
    let (clerk, engine) = echo();
    let runner = flow(&clerk, |clerk, text| {
        clerk.call(format!("Check: {text}")).attachments()
    });
    let reply = runner.run("s", with_photo("this")).await?;
    assert_eq!(
        last_sent(&engine),
        ["user: Check: this", "media: image/png"]
    );
    assert_eq!(reply.unseen_attachments, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_whose_attachments_reached_no_call_says_so() -> Result<()> {
    let (clerk, _) = echo();
    let runner = flow(&clerk, |clerk, text| clerk.call(format!("Check: {text}")));
    let events = Log::new();
    let turn = || runner.run("s", with_photo("this")).id("job");
    assert_eq!(
        turn().on_event(events.handler()).await?.unseen_attachments,
        1
    );
    assert!(events.kinds().contains(&"attachments_unseen".into()));
    assert_eq!(
        turn().await?.unseen_attachments,
        1,
        "its receipt says so too"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_message_of_only_an_attachment_works_in_a_flow() -> Result<()> {
    let (clerk, engine) = echo();
    let runner = flow(&clerk, async |clerk, text| {
        clerk.call(&text).isolated().await?;
        phase("Answer", clerk.call(text)).persist().await
    });
    runner.run("s", with_photo("")).await?;
    for sent in engine.sent() {
        assert!(sent.transcript().contains(&"media: image/png".into()));
    }
    assert!(stored(&runner).await.contains(&"media: image/png".into()));
    Ok(())
}
