use callspec::http::http::Request;
use callspec::prelude::*;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::client::{Page, backend, input};
use crate::common::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

async fn announce(page: &Page, mime_type: &str, size: u64) -> (u16, Value) {
    page.call(
        "attachments.create",
        json!({ "name": "写真", "size": size, "mime_type": mime_type }),
    )
    .await
}

async fn upload(page: &Page, attachment: &Value, bytes: &'static [u8]) -> u16 {
    page.send(
        Request::put(attachment["upload_descriptor"]["url"].as_str().unwrap()),
        bytes,
    )
    .await
    .status()
    .as_u16()
}

fn message(attachments: &[&Value]) -> Value {
    let mut input = input("Look");
    input["attachments"] = attachments
        .iter()
        .map(|attachment| attachment["id"].clone())
        .collect();
    json!({ "input": input })
}

#[tokio::test]
async fn images_and_pdfs_reach_the_model_also_on_a_retry_and_go_with_their_thread() -> Result<()> {
    let (agent, engine) = echo();
    let runner = Runner::agent(&agent);
    let mut page = Page::open(backend(&runner)).await;
    let image = announce(&page, "Image/PNG", 8).await.1;
    let pdf = announce(&page, "application/pdf", 8).await.1;
    assert_eq!(page.call("threads.create", message(&[&image])).await.0, 400);
    assert_eq!(
        [
            upload(&page, &image, PNG).await,
            upload(&page, &pdf, b"%PDF-1.7").await
        ],
        [200; 2]
    );
    page.stream("threads.create", message(&[&image, &pdf]))
        .await;
    page.retry(0).await;
    assert_eq!(
        last_sent(&engine),
        ["user: Look", "media: image/png", "media: application/pdf"]
    );

    let preview = page.items[0]["attachments"][0]["preview_url"]
        .as_str()
        .unwrap();
    assert_eq!(
        page.send(Request::get(preview), "")
            .await
            .collect()
            .await
            .unwrap()
            .to_bytes(),
        PNG
    );
    assert_eq!(
        page.as_user("bo")
            .send(Request::get(preview), "")
            .await
            .status(),
        404
    );
    page.call("threads.delete", json!({})).await;
    assert_eq!(
        runner
            .session_store()
            .unwrap()
            .list(&callspec::store::List::first(9))
            .await?,
        []
    );
    Ok(())
}

#[tokio::test]
async fn deleting_an_owner_takes_their_threads_and_unsent_uploads() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let ana = Page::open(backend(&runner)).await;
    for mut page in [ana.as_user("ana"), ana.as_user("bo")] {
        let sent = announce(&page, "image/png", 8).await.1;
        let unsent = announce(&page, "image/png", 8).await.1;
        upload(&page, &sent, PNG).await;
        upload(&page, &unsent, PNG).await;
        page.stream("threads.create", message(&[&sent])).await;
    }
    runner.delete_owner("ana").await?;
    let everyone = callspec::store::List::first(9);
    let left = runner.session_store().unwrap().list(&everyone).await?;
    assert!(left.len() >= 2);
    assert!(left.iter().all(|it| it.owner.as_deref() == Some("bo")));
    Ok(())
}

#[tokio::test]
async fn type_size_number_and_owner_are_checked() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let page = Page::open(backend(&runner).max_attachment_bytes(10)).await;
    assert_eq!(
        [
            announce(&page, "image/svg+xml", 1).await.0,
            announce(&page, "image/png", 11).await.0
        ],
        [415, 413]
    );
    let image = announce(&page, "image/png", 1).await.1;
    assert_eq!(
        [
            upload(&page, &image, b"<html>").await,
            upload(&page, &image, b"\x89PNG too long").await
        ],
        [415, 413]
    );
    assert_eq!(upload(&page, &image, PNG).await, 200);

    let other = page.as_user("bo");
    let delete = json!({ "attachment_id": image["id"] });
    assert_eq!(upload(&other, &image, PNG).await, 404);
    assert_eq!(
        other.call("threads.create", message(&[&image])).await.0,
        404
    );
    let foreign = other.call("attachments.delete", delete.clone()).await;
    assert_eq!(page.call("attachments.delete", delete.clone()).await.0, 200);
    assert_eq!(page.call("attachments.delete", delete).await, foreign);

    for _ in 0..60 {
        announce(&page, "image/png", 1).await;
    }
    assert_eq!(
        runner
            .session_store()
            .unwrap()
            .list(&callspec::store::List::first(99))
            .await?
            .len(),
        50
    );
    Ok(())
}

#[tokio::test]
async fn a_thread_holds_ten_of_the_largest() {
    let mut page =
        Page::open(backend(&Runner::agent(&echo().0)).max_attachment_bytes(PNG.len())).await;
    for sent in 0..=10 {
        let image = announce(&page, "image/png", 8).await.1;
        upload(&page, &image, PNG).await;
        match sent {
            10 => assert_eq!(page.call(page.opener(), message(&[&image])).await.0, 413),
            _ => page.stream(page.opener(), message(&[&image])).await,
        }
    }
    assert_eq!(
        page.say("Hi").await.lines().last().unwrap(),
        "assistant: re Hi"
    );
}
