use callspec::testkit::{MockProvider, Step};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{example, example_on, printed};

#[tokio::test]
async fn it_reaches_all_four_protocols_and_prints_only_the_answer() {
    for (provider, path) in [
        ("openai", "responses"),
        ("openai-chat", "completions"),
        ("anthropic", "messages"),
        ("gemini", "enerateContent"),
    ] {
        for more in [&[][..], &["--no-stream"]] {
            let server = MockProvider::new([
                Step::call("add", r#"{"a":20,"b":22}"#),
                Step::text("It is 42."),
            ]);
            let answer = printed(
                example_on("chat", &server)
                    .args(["--provider", provider, "Add"])
                    .args(more),
            )
            .await;
            assert_eq!(answer.unwrap(), "It is 42.\n");
            assert!(
                server.requests()[1].path.contains(path)
                    && server.requests()[1].body.to_string().contains("42")
            );
        }
    }
}

#[tokio::test]
async fn without_a_message_it_reads_lines_however_they_end() {
    let server = MockProvider::new(["One", "Two"].map(Step::text));
    let mut chat = example_on("chat", &server).spawn().unwrap();
    chat.stdin
        .take()
        .unwrap()
        .write_all("\u{feff}a\r\n\r\n b".as_bytes())
        .await
        .unwrap();
    assert_eq!(chat.wait_with_output().await.unwrap().stdout, b"One\nTwo\n");
    let messages = server.requests()[1].body["messages"].clone();
    assert_eq!(
        [1, 2, 3].map(|at| &messages[at]["content"]),
        ["a", "One", "b"]
    );
}

#[tokio::test]
async fn ctrl_c_and_kill_leave_the_session_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    for signal in [Signal::INT, Signal::KILL] {
        let server = MockProvider::new([Step::text("One"), Step::text("Half").then_hang()]);
        let database = folder.path().join(format!("{}.db", signal.as_raw()));
        printed(
            example_on("chat", &server)
                .arg("--db")
                .arg(&database)
                .arg("First"),
        )
        .await
        .unwrap();
        let mut chat = example_on("chat", &server)
            .arg("--db")
            .arg(&database)
            .arg("Second")
            .spawn()
            .unwrap();
        chat.stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; 4])
            .await
            .unwrap();
        kill_process(
            Pid::from_raw(chat.id().unwrap().cast_signed()).unwrap(),
            signal,
        )
        .unwrap();
        assert!(!chat.wait().await.unwrap().success());

        use callspec::prelude::*;
        let runner = Runner::flow(async |message| Ok(message))
            .store(SqliteStore::open(database).await.unwrap());
        assert_eq!(
            callspec::testkit::transcript(&runner.history("chat").await.unwrap()),
            ["user: First", "assistant: One"]
        );
        // A killed holder keeps its lease until that expires.
        assert_eq!(
            runner.run("chat", "Third").await.is_ok(),
            signal == Signal::INT
        );
    }
}

#[tokio::test]
async fn each_kind_of_trouble_gives_one_clear_line() {
    let dead = format!(
        "http://{}",
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    );
    for (arguments, words) in [
        (&["--model", "gpt-5.2"][..], "set OPENAI_API_KEY"),
        (&["--base-url", &dead], "Connection refused"),
        (
            &["--base-url", &dead, "--db", "/no/such/folder/chat.db"],
            "does its folder exist",
        ),
    ] {
        let complaint = printed(example("chat").args(arguments).arg("Hi"))
            .await
            .unwrap_err();
        assert!(
            complaint.lines().count() == 1 && complaint.contains(words),
            "{complaint}"
        );
    }
}
