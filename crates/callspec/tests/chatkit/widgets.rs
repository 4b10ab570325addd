use callspec::chatkit::{Reaction, widget};
use callspec::prelude::*;

use crate::client::{Page, backend};
use crate::common::*;

#[tokio::test]
async fn an_action_updates_its_widget_for_good_and_may_start_a_turn() {
    let runner = flow(&echo().0, |agent, message| {
        widget(json!({ "type": "Card", "clicks": 0 }));
        agent.call(message)
    });
    let chat = backend(&runner).on_action(async |action| {
        let clicks = action.widget.unwrap()["clicks"].as_u64().unwrap() + 1;
        let reaction = Reaction::new().widget(json!({ "type": "Card", "clicks": clicks }));
        match action.kind.as_str() {
            "count" => Ok(reaction),
            "order" => Ok(reaction.say(format!("Order {}", action.payload))),
            _ => Err(Error::Input("password=hunter2".into())),
        }
    });
    let mut page = Page::open(chat).await;
    let [message, card] = [0, 1].map(|at| move |page: &Page| page.items[at]["id"].clone());
    page.say("Hi").await;
    let action = |item, kind| json!({ "item_id": item, "action": { "type": kind, "payload": 7 } });

    let (_, updated) = page
        .call("threads.sync_custom_action", action(card(&page), "count"))
        .await;
    assert_eq!(updated["updated_item"]["widget"]["clicks"], 1);
    page.stream("threads.custom_action", action(card(&page), "count"))
        .await;
    page.stream("threads.custom_action", action(card(&page), "order"))
        .await;
    assert_eq!(page.items[1]["widget"]["clicks"], 3);
    assert_eq!(
        page.lines()[3..],
        ["user: Order 7", "widget", "assistant: re Order 7"]
    );

    assert_eq!(
        page.call("threads.custom_action", action(message(&page), "count"))
            .await
            .0,
        400
    );
    let failed = page
        .call("threads.custom_action", action(card(&page), "other"))
        .await;
    assert_eq!(
        failed,
        (500, json!({ "error": "the server could not do that" }))
    );
}

#[tokio::test]
async fn feedback_is_stored_and_heard() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let heard = Log::new();
    let log = heard.clone();
    let chat = backend(&runner).on_feedback(move |feedback| {
        log.push((feedback.user, feedback.is_positive, feedback.items));
        async { Ok(()) }
    });
    let mut page = Page::open(chat).await;
    let answer = page.say("Hi").await.items[1].clone();
    assert_eq!(
        page.call(
            "items.feedback",
            json!({ "item_ids": ["absent"], "kind": "positive" })
        )
        .await
        .0,
        404
    );
    assert_eq!(
        page.call(
            "items.feedback",
            json!({ "item_ids": [answer["id"]], "kind": "negative" })
        )
        .await
        .0,
        200
    );
    assert_eq!(heard.all(), [("ana".into(), false, vec![answer])]);
    assert!(
        runner
            .session_store()
            .unwrap()
            .read_all(&page.session(), "chatkit.feedback")
            .await?[0]
            .data
            .contains("negative")
    );
    Ok(())
}
