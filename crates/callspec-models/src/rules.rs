//! What a model takes and refuses.

use callspec_core::Effort;

/// What a model takes and refuses. Start from [`Rules::PERMISSIVE`] or another model's, and change
/// what differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// The efforts that it takes. Empty if it does not reason.
    pub efforts: &'static [Effort],
    /// How it is told to think.
    pub thinking: Thinking,
    /// Whether it thinks when no effort is given.
    pub thinks_by_default: bool,
    /// When it takes `temperature`, `top_p` and `top_k`.
    pub sampling: Allowed,
    /// When it can be made to call a tool.
    pub forced_tool: Allowed,
    /// When it takes tools through OpenAI's Chat Completions.
    pub chat_tools: Allowed,
    /// When it can be held to a schema for its answer.
    pub json_answers: JsonAnswers,
    /// How complex that schema may be.
    pub schema_limits: Option<SchemaLimits>,
    /// Whether a thinking block is refused once anything before it has changed.
    pub binds_thinking: bool,
    /// Whether the instructions of a Responses request are cached. If not, they go as a message.
    pub caches_instructions: bool,
}

/// When a model takes a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    /// In every request.
    Always,
    /// Only while it does not think.
    WithoutThinking,
    /// In none.
    Never,
}

/// How a model is told to think.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Thinking {
    /// By a level of effort.
    Level,
    /// By a level, and its least is Anthropic's `between_tools` in place of `disabled`.
    LevelOrBetweenTools,
    /// By a number of tokens.
    Budget,
}

/// When a model can be held to a schema for its answer. Otherwise it answers through a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonAnswers {
    /// In every request.
    Always,
    /// Only if it is offered no tools.
    WithoutTools,
    /// In none.
    Never,
}

/// The most properties of each kind that the schema of an answer may have, at all depths together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SchemaLimits {
    /// Those that have several types, as an `Option` does.
    pub unions: usize,
    /// Those that are not required.
    pub optional: usize,
}

impl Rules {
    /// A model that refuses nothing.
    pub const PERMISSIVE: Self = Self {
        efforts: &[
            Effort::None,
            Effort::Minimal,
            Effort::Low,
            Effort::Medium,
            Effort::High,
        ],
        thinking: Thinking::Level,
        thinks_by_default: false,
        sampling: Allowed::Always,
        forced_tool: Allowed::Always,
        chat_tools: Allowed::Always,
        json_answers: JsonAnswers::Always,
        schema_limits: None,
        binds_thinking: false,
        caches_instructions: true,
    };

    /// The least effort that the model takes at or above `wanted`, or else its greatest. `None` if
    /// it does not reason.
    pub fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        let efforts = self.efforts.iter().copied();
        let at_or_above = efforts.clone().filter(|effort| *effort >= wanted);
        at_or_above.min().or(efforts.max())
    }
}

impl Allowed {
    /// Whether the setting is taken in a request that does, or does not, think.
    pub fn when(self, is_thinking: bool) -> bool {
        match self {
            Allowed::Always => true,
            Allowed::WithoutThinking => !is_thinking,
            Allowed::Never => false,
        }
    }
}
