//! Mending a fresh reply, before the journal, layers, guardrails or a person see it.
//!
//! All of them thus judge the arguments that a tool gets, and a replayed reply means what it meant
//! when it was journalled.

use crate::engine::{Completion, Finish};
use crate::layer::ModelRequest;
use crate::{Item, Part};

pub(super) fn mend(completion: &mut Completion, request: &ModelRequest) {
    let reply = &mut completion.item;
    release_spare_room(reply);
    if request.is_last {
        completion.is_last = true;
        reply
            .parts
            .retain(|part| !matches!(part, Part::ToolCall(_)));
    }
    if completion.finish != Finish::Complete {
        return;
    }
    if reply.tool_calls().next().is_some() {
        mend_arguments(reply, request);
    } else if reply.is_blank() {
        // After its tools have done the work, a model may have nothing to add.
        if !request.has_used_tools {
            completion.flaw.get_or_insert("it is empty".into());
        }
    } else if let Some(schema) = request.output()
        && let Some(answer) = schema.mend_near_miss(&reply.text())
    {
        replace_text(reply, answer);
    }
}

/// Text that has grown delta by delta takes up to twice its size, for as long as the history lives.
fn release_spare_room(reply: &mut Item) {
    for part in &mut reply.parts {
        if let Part::Text { text, .. } | Part::Reasoning { text, .. } = part {
            text.shrink_to_fit();
        }
    }
}

fn mend_arguments(reply: &mut Item, request: &ModelRequest) {
    for part in &mut reply.parts {
        if let Part::ToolCall(call) = part
            && let Some(tool) = request.tools().iter().find(|tool| tool.name == call.name)
            && let Some(mended) = tool.parameters.mend_near_miss(&call.arguments)
        {
            call.arguments = mended;
        }
    }
}

/// The parts stay, since their provider may want them all back. The first gets the whole text.
fn replace_text(reply: &mut Item, mut answer: String) {
    for part in &mut reply.parts {
        match part {
            Part::Text { text, .. } => *text = std::mem::take(&mut answer),
            Part::Citation(citation) => citation.span = None,
            _ => {}
        }
    }
}
