use callspec::testkit::{MockProvider, Step, service};

use crate::{example, example_on, printed};

#[tokio::test]
async fn the_support_desk_goes_to_billing_stays_there_and_comes_back() {
    let transfer = |to| Step::call(&format!("transfer_to_{to}"), "{}");
    let first = [
        transfer("billing"),
        Step::call("invoice", r#"{"number":12}"#),
        Step::text("A visit."),
    ];
    let rest = [
        Step::text("Yes."),
        transfer("triage"),
        transfer("technical"),
        Step::text("Unplug it."),
    ];
    let shown = printed(&mut example_on(
        "support_desk",
        &MockProvider::new(first.into_iter().chain(rest)),
    ))
    .await
    .unwrap();
    let answers = Vec::from_iter(shown.lines().filter(|line| !line.starts_with('>')));
    assert_eq!(
        answers,
        [
            "Billing: A visit.",
            "Billing: Yes.",
            "Technical: Unplug it."
        ]
    );
}

#[tokio::test]
async fn the_guarded_agent_answers_only_what_passes_both_ways() {
    let ask = async |on_topic: bool, answer| {
        let server = MockProvider::new([
            Step::text(format!(r#"{{"is_about_cooking":{on_topic}}}"#)),
            Step::text(answer),
        ]);
        printed(&mut example_on("guarded", &server)).await
    };
    assert_eq!(ask(true, "Six minutes.").await.unwrap(), "Six minutes.\n");
    assert!(
        ask(false, "Six minutes.")
            .await
            .unwrap_err()
            .contains("not about cooking")
    );
    assert!(
        ask(true, "See https://example.com")
            .await
            .unwrap_err()
            .ends_with("it has a link\n")
    );
}

#[tokio::test]
async fn the_mesh_example_prints_its_graph() {
    let shown = printed(example("mesh_triage").args(["--listen", "127.0.0.1:0", "--exit"]))
        .await
        .unwrap();
    for line in [
        "\n  sentiment.rate",
        "\n    agent Rater",
        "\n  history.",
        "\n  escalation.",
        "\n  notification.",
        "Escalated T-1",
    ] {
        assert!(shown.contains(line), "{shown}");
    }
}

#[tokio::test]
async fn extraction_prints_the_typed_order() {
    let order =
        r#"{"lines":[{"product":"kettle","quantity":2}],"delivery":{"Ship":{"city":"Porto"}}}"#;
    let server = MockProvider::new([Step::text(order)]);
    assert_eq!(
        printed(&mut example_on("extraction", &server))
            .await
            .unwrap(),
        "2 × kettle\nto Porto\n"
    );
}

#[tokio::test]
async fn the_mcp_agent_uses_the_reference_server_on_a_mock_and_on_the_local_model() {
    let (Some(mcp), Some(model)) = (
        service("CALLSPEC_TEST_MCP_SERVER"),
        service("CALLSPEC_TEST_MODEL"),
    ) else {
        return;
    };
    let mock = MockProvider::new([
        Step::call("get-sum", r#"{"a":1234,"b":4321}"#),
        Step::text("5555"),
    ]);
    for url in [mock.url(), model] {
        let mut command = example("mcp_agent");
        command.args([
            "--provider",
            "llama.cpp",
            "--model",
            "local",
            "--base-url",
            &url,
            "--allow",
            "get-sum",
        ]);
        let output = command
            .args(["Use get-sum to add 1234 and 4321.", "--", &mcp])
            .output()
            .await
            .unwrap();
        let [answer, activity] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            activity.contains("[get-sum -> The sum of 1234 and 4321 is 5555.]")
                && answer.contains("5555"),
            "{output:?}"
        );
    }
}
