//! What Gemini refuses.

use super::{Asked, Verdict, elements, refuse_if};

const FROM_LOW: [&str; 6] = [
    "gemini-3.7-flash",
    "gemini-3.8-flash",
    "gemini-3.1-pro",
    "gemini-4",
    "gemini-flash-latest",
    "gemini-pro-latest",
];

pub(super) fn check(asked: &Asked<'_>) -> Verdict {
    let thinking = &asked.body["generationConfig"]["thinkingConfig"];
    let level = thinking["thinkingLevel"]
        .as_str()
        .map(str::to_ascii_lowercase);
    let is_refused = match level.as_deref() {
        None | Some("low" | "medium" | "high" | "xhigh") => false,
        Some("minimal") => asked.is(&FROM_LOW),
        Some(_) => true,
    };
    refuse_if(
        is_refused,
        "this thinking level is not supported for this model",
    )?;
    let always_thinks = asked.is(&FROM_LOW) || asked.model == "gemini-2.5-flash";
    refuse_if(
        always_thinks && thinking["thinkingBudget"] == 0,
        "a thinking budget of 0 is invalid",
    )?;

    let tools = elements(&asked.body["tools"]);
    let functions = tools
        .iter()
        .filter(|tool| tool.get("functionDeclarations").is_some())
        .count();
    let is_mixed = functions > 0 && functions < tools.len();
    let is_vertex = asked.request.path.contains("/publishers/");
    let shows_calls = asked.body["toolConfig"]["includeServerSideToolInvocations"] == true;
    refuse_if(
        shows_calls && is_vertex,
        "includeServerSideToolInvocations is not known",
    )?;
    refuse_if(
        is_mixed && !is_vertex && !shows_calls,
        "built-in tools beside functions need includeServerSideToolInvocations",
    )?;
    check_history(asked)
}

fn check_history(asked: &Asked<'_>) -> Verdict {
    let mut awaited_results = 0;
    for content in elements(&asked.body["contents"]) {
        let parts = elements(&content["parts"]);
        refuse_if(parts.is_empty(), "a content has no parts")?;
        let with = |field| Vec::from_iter(parts.iter().filter(|part| part.get(field).is_some()));
        refuse_if(
            with("functionResponse").len() != awaited_results,
            "every function call needs one response",
        )?;
        let calls = with("functionCall");
        refuse_if(
            calls
                .first()
                .is_some_and(|call| call["thoughtSignature"].is_null()),
            "a function call is missing a thought_signature",
        )?;
        awaited_results = calls.len();
    }
    Ok(())
}
