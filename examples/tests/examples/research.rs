use callspec::Value;
use callspec::http::{Body, Client, http};
use callspec::prelude::*;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::example;

async fn send(request: http::request::Builder, body: Body) -> callspec::http::ResponseBody {
    let request = request
        .header("content-type", "application/json")
        .body(body);
    let reply = Client::shared()
        .unwrap()
        .send(request.unwrap())
        .await
        .unwrap();
    assert_eq!(reply.status(), 200);
    reply.into_body()
}

async fn get(url: String) -> Value {
    let body = send(http::Request::get(url), Body::default()).await;
    let bytes = body.collect().await.unwrap().to_bytes();
    str::from_utf8(&bytes).unwrap().parse().unwrap()
}

#[tokio::test]
async fn research_is_steered_summarised_approved_and_on_record() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut server = example("research")
        .current_dir(&folder)
        .args(["--port", "0"])
        .spawn()?;
    let mut printed = BufReader::new(server.stdout.take().unwrap()).lines();
    let url = printed.next_line().await?.unwrap().replace("Open ", "");
    let post = async |message: Value| {
        let body = json!({ "id": "t", "messages": [message] }).to_string();
        send(http::Request::post(format!("{url}api/chat")), body.into()).await
    };

    let topic = json!([{ "type": "text", "text": "kettles" }]);
    let stream = post(json!({ "id": "m", "role": "user", "parts": topic })).await;
    server
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"copper kettles\n")
        .await?;
    stream.collect().await.unwrap();
    let mut answer = get(format!("{url}api/chat/t/messages")).await["messages"][1].take();
    assert_eq!(answer["metadata"]["status"], "paused");

    let asked = answer["parts"].as_array_mut().unwrap().last_mut().unwrap();
    assert_eq!(asked["input"]["title"], "copper kettles");
    asked["state"] = "approval-responded".into();
    asked["approval"]["approved"] = true.into();
    let rest = post(answer).await.collect().await.unwrap().to_bytes();
    assert!(String::from_utf8_lossy(&rest).contains("Published"));

    let found = get(format!("{url}inspect/api/turns?outcome=paused")).await;
    let run = found["found"]["rows"][0]["id"].as_str().unwrap();
    let record = get(format!("{url}inspect/api/turn?turn={run}"))
        .await
        .to_string();
    for word in ["Scout", "search", "summarised", "steered"] {
        assert!(record.contains(word), "{word}");
    }
    Ok(())
}
