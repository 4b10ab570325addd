//! The example as a process, against the Temporal server that `cargo xtask test` starts.

use std::process::Command;

#[test]
fn it_reports_the_orders_their_cost_and_the_failures() {
    let Some(temporal) = callspec::testkit::service("CALLSPEC_TEST_TEMPORAL") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let mut batch = Command::new(env!("CARGO_BIN_EXE_callspec-batch-example"));
    batch.args(["--count", "250", "--temporal", &temporal]);
    let output = batch.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "249 orders for 1243 articles\n\
         250 requests, 3750 tokens, $0.0015\n\
         1 failed with `refused`, starting with the mails [250]\n"
    );
}
