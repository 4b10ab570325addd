use callspec::testkit::service;

use crate::{example, printed};

#[tokio::test]
async fn on_the_local_model_it_calls_its_tool_and_remembers_across_runs() {
    let Some(url) = service("CALLSPEC_TEST_MODEL") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let run = async |message| {
        let arguments = [
            "--provider",
            "llama.cpp",
            "--model",
            "local",
            "--base-url",
            &url,
            message,
        ];
        printed(example("demo").current_dir(&folder).args(arguments))
            .await
            .unwrap()
    };
    let first = run("What is the weather in Paris?").await;
    assert!(
        first.contains("[get_weather -> sunny and 24 degrees") && first.contains("── Review"),
        "{first}"
    );
    let second = run("Which city did I ask about?").await;
    assert!(
        second
            .split("── Response")
            .nth(1)
            .unwrap()
            .contains("Paris"),
        "{second}"
    );
}

#[tokio::test]
async fn on_the_script_it_goes_through_every_phase() {
    let folder = tempfile::tempdir().unwrap();
    let shown = printed(example("demo").current_dir(&folder).arg("--scripted"))
        .await
        .unwrap();
    let phases = Vec::from_iter(shown.lines().filter_map(|line| line.strip_prefix("── ")));
    assert_eq!(phases, ["Classification", "Research", "Review", "Response"]);
}
