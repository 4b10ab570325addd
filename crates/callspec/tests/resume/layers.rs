//! Layers, hooks and validators in turns that pause and are resumed.

use callspec::BoxFuture;
use callspec::layer::{Layer, Next, ToolRequest, ToolResponse};
use callspec::prelude::*;

use crate::common::*;
use crate::{amounts, pay, payer, waiting};

struct RetryTool;

impl Layer for RetryTool {
    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        Box::pin(async move {
            match next.run(request.clone()).await {
                Err(_) => next.run(request).await,
                answered => answered,
            }
        })
    }
}

#[tokio::test(start_paused = true)]
async fn the_person_approves_the_arguments_as_the_layers_left_them() -> Result<()> {
    let paid = Log::new();
    let (clerk, _) = payer(pay(&paid).needs_approval_if(|to: crate::Payment| to.euros > 50));
    let config = RunConfig::new().before_tool(async |request, _| {
        request.set_arguments(json!({ "euros": 90 }));
        Ok(())
    });
    let runner = Runner::agent(&clerk).run_config(config);

    let asked = waiting(runner.run("s", "5")).await;
    assert_eq!(asked[0].need.to_string(), r#"Run pay with {"euros":90}?"#);
    assert!(paid.all().is_empty());
    runner
        .resume("s", [Decision::approve(&asked[0].id)])
        .await?;
    assert_eq!(amounts(&paid), [90]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_layers_retry_is_approved_anew_and_keeps_the_key() -> Result<()> {
    let paid = Log::new();
    let (clerk, _) = payer(pay(&paid).needs_approval());
    let runner = Runner::agent(&clerk).run_config(RunConfig::new().layer(RetryTool));

    let first = waiting(runner.run("s", "13")).await;
    let second = waiting(runner.resume("s", [Decision::approve(&first[0].id)])).await;
    assert_ne!(first[0].id, second[0].id);
    let reply = runner
        .resume("s", [Decision::approve(&second[0].id)])
        .await?;
    assert_eq!(reply.output, "paid 13");
    let paid = paid.all();
    assert_eq!(paid.len(), 2);
    assert_eq!(paid[0], paid[1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_layer_can_ask_the_person() -> Result<()> {
    let paid = Log::new();
    let (clerk, engine) = payer(pay(&paid));
    let config = RunConfig::new().before_tool(async |request, _| {
        request.set_arguments(json!({ "euros": ask::<u32>("How much?").await? }));
        Ok(())
    });
    let runner = Runner::agent(&clerk).run_config(config);

    let asked = waiting(runner.run("s", "1 2")).await;
    let answers = [
        Decision::answer(&asked[0].id, 7),
        Decision::answer(&asked[1].id, 8),
    ];
    assert_eq!(runner.resume("s", answers).await?.output, "paid 7, paid 8");
    assert_eq!(engine.sent().len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn calls_in_layers_and_hooks_are_replayed_and_usage_takes_the_same_path() -> Result<()> {
    let paid = Log::new();
    let (clerk, engine) = payer(pay(&paid).needs_approval());
    let (helper, helper_engine) = echo();
    let in_hook = helper.clone();
    let seen = Log::new();
    let log = seen.clone();
    let config = RunConfig::new()
        .before_model(async move |request, scope| {
            if request.agent() == "Payer" {
                log.push(scope.usage().requests);
                request.set_instructions(helper.call("layer").await?);
            }
            Ok(())
        })
        .hook(move |point| {
            let call = in_hook.call("hook");
            async move {
                if let Hook::ModelStart { agent, .. } | Hook::ToolStart { agent, .. } = point
                    && *agent == *"Payer"
                {
                    call.await?;
                }
                Ok(())
            }
        });
    let runner = Runner::agent(&clerk).run_config(config);

    let asked = waiting(runner.run("s", "5")).await;
    assert_eq!(helper_engine.sent().len(), 2);
    runner
        .resume("s", [Decision::approve(&asked[0].id)])
        .await?;
    assert_eq!(helper_engine.sent().len(), 5);
    assert_eq!(engine.sent().len(), 2);
    assert_eq!(seen.all(), [0, 0, 4]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_resumed_turn_keeps_its_validators_verdicts() -> Result<()> {
    let checked = Log::new();
    let log = checked.clone();
    let (clerk, engine) = echo();
    let clerk = clerk.to_builder().validate(async move |answer: String| {
        log.push(answer);
        Ok(if log.all().len() == 1 {
            Verdict::reject("no")
        } else {
            Verdict::Pass
        })
    });
    let runner = flow(&clerk.build()?, async |clerk, message| {
        let answer = clerk.call(message).await?;
        ask::<bool>("Sure?").await?;
        Ok(answer)
    });
    let asked = waiting(runner.run("s", "Go")).await;
    runner
        .resume("s", [Decision::answer(&asked[0].id, true)])
        .await?;
    assert_eq!(checked.all().len(), 2);
    assert_eq!(engine.sent().len(), 2);
    Ok(())
}
