use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;

#[data]
#[derive(Debug)]
struct Booking {
    room: u32,
}

async fn is_free(booking: Booking) -> Result<Verdict> {
    match booking.room {
        0 => Err(Error::other("the calendar is away")),
        1 => Ok(Verdict::reject("room 1 is taken")),
        _ => Ok(Verdict::Pass),
    }
}

fn room(number: u32) -> Step {
    Step::text(json!({ "room": number }))
}

#[tokio::test]
async fn a_complaint_goes_to_the_model_and_not_into_the_session() -> Result<()> {
    let (clerk, engine) = scripted([room(1), Step::text("no JSON"), room(2)]);
    let runner = Runner::agent(&clerk.to_builder().output().validate(is_free).build()?);
    assert_eq!(runner.run("s", "Book").await?.output.room, 2);
    assert!(engine.sent()[1].prompt().contains("room 1 is taken"));
    assert_eq!(
        stored(&runner).await,
        ["user: Book", r#"assistant: {"room":2}"#]
    );
    Ok(())
}

#[tokio::test]
async fn attempts_are_limited_and_a_validators_error_ends_them() -> Result<()> {
    for attempts in [1, 5] {
        let (clerk, engine) = scripted(vec![room(1); 9]);
        let clerk = clerk
            .to_builder()
            .output()
            .validate(is_free)
            .max_attempts(attempts);
        let error = refusal(clerk.build()?.call("Book").await, "room 1 is taken");
        assert!(matches!(error, Error::InvalidOutput(_)));
        assert_eq!(engine.sent().len(), attempts as usize);
    }
    let (clerk, _) = scripted([room(0)]);
    let clerk = clerk.to_builder().output().validate(is_free).build()?;
    refusal(clerk.call("Book").await, "the calendar is away");
    Ok(())
}
