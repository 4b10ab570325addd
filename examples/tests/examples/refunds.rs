use crate::{example, printed};

#[tokio::test]
async fn the_refund_desk_pauses_exits_and_is_approved_once_by_later_runs() {
    let folder = tempfile::tempdir().unwrap();
    let run = async |arguments: &[&str]| {
        printed(example("refund_desk").current_dir(&folder).args(arguments)).await
    };
    assert!(
        run(&["Refund 5 euros for order 1"])
            .await
            .unwrap()
            .starts_with("Refunded 5 euros")
    );

    let asked = run(&["Refund 80 euros for order 7"]).await.unwrap();
    assert!(
        asked.starts_with(r#"Run refund with {"order":7,"euros":80}?"#),
        "{asked}"
    );
    let approval = ["--approve", asked.rsplit(' ').next().unwrap()];
    let (first, second) = tokio::join!(run(&approval), run(&approval));
    let paid = Vec::from_iter([first, second, run(&approval).await].into_iter().flatten());
    assert!(
        paid.len() == 1 && paid[0].starts_with("Refunded 80 euros for order 7"),
        "{paid:?}"
    );
}
