//! Schemas of ordinary Rust types, in every dialect.

use std::collections::BTreeMap;

use callspec::prelude::*;
use callspec::testkit::{MockProvider, Step};
use serde_json::Value;

use crate::{DIALECTS, last_body, on};

#[data]
struct Order {
    note: Option<String>,
    address: Option<Address>,
    payments: Vec<Payment>,
}

#[data]
struct Address {
    city: String,
}

#[data]
enum Payment {
    Cash,
    Card { last_digits: u16 },
}

#[data]
struct Tree {
    name: String,
    children: Vec<Tree>,
}

fn objects(schema: &Value) -> Vec<&Value> {
    let inner: Vec<_> = match schema {
        Value::Array(elements) => elements.iter().flat_map(objects).collect(),
        Value::Object(fields) => fields.values().flat_map(objects).collect(),
        _ => Vec::new(),
    };
    inner
        .into_iter()
        .chain(schema.get("properties").map(|_| schema))
        .collect()
}

/// Has each dialect answer with `answer`, and gives the requests.
async fn ask<T>(answer: Value) -> Vec<Value>
where
    T: serde::de::DeserializeOwned + serde::Serialize + schemars::JsonSchema + Send + 'static,
{
    let mut bodies = Vec::new();
    for (provider, _) in DIALECTS {
        let server = MockProvider::new([Step::text(&answer)]);
        let output = on(&server, provider)
            .output::<T>()
            .build()
            .unwrap()
            .call("Hi")
            .await
            .unwrap();
        assert_eq!(&json!(output), answer.get("response").unwrap_or(&answer));
        assert!(
            !last_body(&server).to_string().contains("$schema"),
            "{provider}"
        );
        bodies.push(last_body(&server));
    }
    bodies
}

#[tokio::test]
async fn strict_schemas_close_every_object_nullable_ones_too() {
    let order = json!({ "note": null, "address": { "city": "Oslo" }, "payments": ["Cash", { "Card": { "last_digits": 1 } }] });
    let bodies = ask::<Order>(order).await;
    for format in [
        &bodies[0]["response_format"]["json_schema"],
        &bodies[1]["text"]["format"],
    ] {
        assert_eq!(format["strict"], true);
        for object in objects(format) {
            let mut required: Vec<String> =
                serde_json::from_value(object["required"].clone()).unwrap();
            required.sort();
            assert!(
                required
                    .iter()
                    .eq(object["properties"].as_object().unwrap().keys())
            );
        }
    }
    for body in &bodies[..3] {
        assert_eq!(
            Vec::from_iter(
                objects(body)
                    .iter()
                    .map(|object| &object["additionalProperties"])
            ),
            [false; 4]
        );
        assert!(!body.to_string().contains("oneOf"));
    }
    assert_eq!(
        objects(&bodies[3]["generationConfig"]["responseJsonSchema"]).len(),
        4
    );
}

#[tokio::test]
async fn a_map_is_not_squeezed_into_strict_mode() {
    let bodies = ask::<BTreeMap<String, u8>>(json!({ "any": 1 })).await;
    assert_eq!(bodies[1]["text"]["format"]["strict"], false);
    assert_eq!(bodies[2]["tools"][0]["name"], "submit_final_answer");
}

#[tokio::test]
async fn recursion_uses_what_each_provider_allows() {
    let bodies =
        ask::<Tree>(json!({ "name": "a", "children": [{ "name": "b", "children": [] }] })).await;
    assert_eq!(
        bodies[1]["text"]["format"]["schema"]["properties"]["children"]["items"],
        json!({ "$ref": "#" })
    );
    assert_eq!(bodies[2]["tools"][0]["name"], "submit_final_answer");
    assert_eq!(
        bodies[3]["generationConfig"]["responseJsonSchema"]["required"],
        json!(["name"])
    );
}

#[tokio::test]
async fn a_root_that_is_no_object_is_wrapped_in_one() {
    for bodies in [
        ask::<Vec<u8>>(json!({ "response": [1] })).await,
        ask::<Payment>(json!({ "response": "Cash" })).await,
    ] {
        assert!(
            bodies
                .iter()
                .all(|body| objects(body).last().unwrap()["required"] == json!(["response"]))
        );
    }
}

#[tokio::test]
async fn a_derived_agent_is_told_its_own_schema() -> Result<()> {
    let server = MockProvider::new([Step::text("1"), Step::text("true")]);
    let counter = on(&server, "deepseek")
        .instructions("Answer.")
        .output::<u8>()
        .build()?;
    let judge = counter.to_builder().output::<bool>().build()?;
    assert_eq!(
        (counter.call("Hi").await?, judge.call("Hi").await?),
        (1, true)
    );
    assert!(
        last_body(&server)["messages"][0]["content"]
            .as_str()
            .unwrap()
            .contains("boolean")
    );
    Ok(())
}

#[test]
fn a_mistake_is_not_mended_into_something_else_and_is_told_briefly() {
    #[data]
    #[derive(Debug)]
    struct Payment {
        order: u32,
        euros: u32,
    }
    let mistake = |text: &str| {
        callspec::Schema::of::<Payment>()
            .parse::<Payment>(text)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(mistake("[7,80]"), "expected a JSON object");
    let long = mistake(&json!({ "order": "ż".repeat(1 << 20) }).to_string());
    assert!(long.len() < 1100 && long.contains("expected u32"), "{long}");

    let any = |text| {
        callspec::Schema::of::<callspec::Value>()
            .parse::<callspec::Value>(text)
            .ok()
    };
    assert_eq!([any("[1]"), any("not json {")], [Some(json!([1])), None]);
    assert_eq!(
        callspec::Schema::of::<Vec<Vec<u8>>>()
            .parse::<Vec<Vec<u8>>>("[[]]")
            .unwrap(),
        [[0; 0]]
    );
}

#[test]
fn properties_are_sent_in_their_declared_order() -> Result<()> {
    #[data]
    struct Ruling {
        why: String,
        doubt: Option<String>,
        parts: Vec<Part>,
    }
    #[data]
    struct Part {
        name: Option<String>,
        cost: u32,
    }
    struct Head;
    impl callspec::engine::Engine for Head {
        fn respond<'a>(
            &'a self,
            request: callspec::engine::Request<'a>,
        ) -> callspec::BoxFuture<'a, Result<callspec::engine::Completion>> {
            let target = callspec::engine::Target::new("head", ());
            let head = request.head(&target, || {
                Ok(json!({ "a": { "b": request.output().unwrap().json() } }))
            });
            Box::pin(async move { Err(Error::other(String::from_utf8(head?.to_vec())?)) })
        }
    }
    let head = agent("A")
        .engine(Head)
        .output::<Ruling>()
        .build()?
        .call("Go")
        .blocking()
        .err();
    for written in [
        head.unwrap().to_string(),
        callspec::Schema::of::<Ruling>().to_string(),
    ] {
        let places = ["why", "doubt", "parts", "name", "cost"];
        let places = places.map(|name| written.find(&format!("\"{name}\":")).unwrap());
        assert!(places.is_sorted(), "{written}");
    }
    // So `preserve_order` is off.
    assert_eq!(json!({ "b": 1, "a": 2 }).to_string(), r#"{"a":2,"b":1}"#);
    Ok(())
}
