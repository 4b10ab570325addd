use callspec_core::engine::{ANSWER_TOOL, Completion, Request};
use callspec_core::{Error, Part, Result, ToolChoice};
use serde_json::Value;

use crate::portable::portable;

/// The tools and tool choice to send: the agent's own and, where the provider cannot enforce the
/// output schema, a tool that takes the answer as its arguments.
#[derive(Debug)]
pub struct Offer<'a> {
    /// The tools, in order.
    pub tools: Vec<OfferedTool<'a>>,
    /// `None` leaves it to the provider's default.
    pub choice: Option<ToolChoice>,
}

/// One tool of an [`Offer`].
#[derive(Debug)]
pub struct OfferedTool<'a> {
    /// Its name.
    pub name: &'a str,
    /// When to use it.
    pub description: &'a str,
    /// The JSON Schema of its arguments, in a form that every provider takes.
    pub parameters: Value,
}

impl<'a> Offer<'a> {
    /// The agent's tools alone.
    pub fn new(request: &Request<'a>) -> Self {
        let tools = request.tools().iter().map(|tool| OfferedTool {
            name: &tool.name,
            description: &tool.description,
            parameters: portable(tool.parameters.json()),
        });
        Self {
            tools: tools.collect(),
            choice: request.tool_choice().cloned(),
        }
    }

    /// With the output tool too, if the request has an output schema. If `may_force`, the model
    /// must call some tool.
    ///
    /// # Errors
    /// If the agent has a tool of the same name.
    pub fn with_output_tool(request: &Request<'a>, may_force: bool) -> Result<Self> {
        let mut offer = Self::new(request);
        let Some(schema) = request.output() else {
            return Ok(offer);
        };
        if offer.tools.iter().any(|tool| tool.name == ANSWER_TOOL) {
            return Err(Error::Config(format!(
                "the tool name {ANSWER_TOOL:?} is reserved: choose another"
            )));
        }
        if offer.choice == Some(ToolChoice::None) {
            offer.tools.clear();
        }
        let description =
            "Give your final answer by calling this tool. Never answer in plain text.";
        offer.tools.push(OfferedTool {
            name: ANSWER_TOOL,
            description,
            parameters: portable(schema.json()),
        });
        if matches!(
            offer.choice,
            None | Some(ToolChoice::Auto | ToolChoice::None)
        ) {
            offer.choice = may_force.then_some(ToolChoice::Required);
        }
        Ok(offer)
    }

    /// Turns a forced choice that the model would refuse into an offer of only the wanted tools.
    /// Pass the reply to [`demand_call`](Offer::demand_call).
    pub fn drop_force(&mut self) {
        if let Some(ToolChoice::Tool(name)) = &self.choice {
            self.tools.retain(|tool| tool.name == name);
        }
        self.choice = Some(ToolChoice::Auto);
    }

    /// Has the model asked again if it has called no tool.
    pub fn demand_call(completion: &mut Completion) {
        if completion.item.tool_calls().next().is_none() {
            completion.flaw = Some("one of the tools must be called first".into());
        }
    }

    /// The tools, each in the form that `wire` gives it, or `None` if there are none.
    pub fn tools_as(&self, wire: impl Fn(&OfferedTool<'a>) -> Value) -> Option<Vec<Value>> {
        (!self.tools.is_empty()).then(|| self.tools.iter().map(wire).collect())
    }

    /// Turns a call of the output tool into the reply's text. Beside other calls it came too early,
    /// and is dropped.
    pub fn adopt_answer(request: &Request<'_>, mut completion: Completion) -> Completion {
        let item = &mut completion.item;
        let offered = request.output().is_some()
            && request.tools().iter().all(|tool| tool.name != ANSWER_TOOL);
        if !offered {
            return completion;
        }
        let Some(call) = item.tool_calls().find(|call| call.name == ANSWER_TOOL) else {
            return completion;
        };
        let answer = match call.arguments.as_str() {
            "" => "{}".to_owned(),
            arguments => arguments.to_owned(),
        };
        item.parts
            .retain(|part| !matches!(part, Part::ToolCall(call) if call.name == ANSWER_TOOL));
        if item.tool_calls().next().is_none() {
            item.parts.retain(|part| {
                matches!(
                    part,
                    Part::Reasoning { .. } | Part::HostedCall { .. } | Part::Citation(_)
                )
            });
            // The text that they belonged to is gone.
            for part in &mut item.parts {
                if let Part::Citation(citation) = part {
                    citation.span = None;
                }
            }
            item.parts.push(Part::text(answer));
        }
        completion
    }
}
