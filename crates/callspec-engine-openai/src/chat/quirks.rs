/// How a server departs from OpenAI's Chat Completions. Start from a preset and change what
/// differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Quirks {
    /// The output limit is `max_completion_tokens`, not `max_tokens`.
    pub max_completion_tokens: bool,
    /// It accepts `stream_options`, which asks for usage in a stream.
    pub stream_usage: bool,
    /// It accepts `json_schema`. Without that it gets `json_object`, and the schema in the
    /// instructions.
    pub json_schema: bool,
    /// The model can still call tools when the answer's format is set. If not, it gets an output
    /// tool.
    pub format_with_tools: bool,
    /// It honours a tool choice that names a tool. If not, it is offered that tool alone.
    pub named_tool_choice: bool,
    /// Every assistant message needs `reasoning_content`.
    pub requires_reasoning_content: bool,
    /// Effort goes in `reasoning.effort`, not `reasoning_effort`.
    pub nested_reasoning: bool,
    /// `completion_tokens` leaves reasoning out.
    pub reasoning_billed_apart: bool,
    /// Call ids must be nine letters and digits, and no user message may follow a tool result.
    pub mistral_messages: bool,
    /// A file is a `document_url` part, not a `file` part.
    pub document_urls: bool,
    /// Reasoning is turned off by `thinking.type`, not by an effort.
    pub thinking_switch: bool,
    /// It can stream an answer that is held to a schema.
    pub streams_json_schema: bool,
    /// It takes GIF images.
    pub gif_images: bool,
    /// It refuses tools while some models reason, as their rules say.
    pub limits_tools_while_reasoning: bool,
    /// A tool call needs a thought signature, so another model's gets a placeholder.
    pub thought_signatures: bool,
}

impl Quirks {
    /// What is safest with a server that is not known.
    pub const COMPATIBLE: Self = Self {
        max_completion_tokens: false,
        stream_usage: true,
        json_schema: true,
        format_with_tools: false,
        named_tool_choice: true,
        requires_reasoning_content: false,
        nested_reasoning: false,
        reasoning_billed_apart: false,
        mistral_messages: false,
        document_urls: false,
        thinking_switch: false,
        streams_json_schema: true,
        gif_images: true,
        limits_tools_while_reasoning: false,
        thought_signatures: false,
    };
    /// OpenAI itself.
    pub const OPENAI: Self = Self {
        max_completion_tokens: true,
        format_with_tools: true,
        limits_tools_while_reasoning: true,
        ..Self::COMPATIBLE
    };
    /// Gemini's endpoint for OpenAI's clients.
    pub const GEMINI: Self = Self {
        thought_signatures: true,
        ..Self::COMPATIBLE
    };
    /// Groq.
    pub const GROQ: Self = Self {
        max_completion_tokens: true,
        streams_json_schema: false,
        ..Self::COMPATIBLE
    };
    /// DeepSeek.
    pub const DEEPSEEK: Self = Self {
        json_schema: false,
        format_with_tools: true,
        requires_reasoning_content: true,
        thinking_switch: true,
        ..Self::COMPATIBLE
    };
    /// xAI.
    pub const XAI: Self = Self {
        reasoning_billed_apart: true,
        gif_images: false,
        ..Self::COMPATIBLE
    };
    /// OpenRouter.
    pub const OPENROUTER: Self = Self {
        nested_reasoning: true,
        ..Self::COMPATIBLE
    };
    /// Mistral.
    pub const MISTRAL: Self = Self {
        stream_usage: false,
        mistral_messages: true,
        document_urls: true,
        ..Self::COMPATIBLE
    };
    /// Ollama.
    pub const OLLAMA: Self = Self {
        named_tool_choice: false,
        ..Self::COMPATIBLE
    };
    /// vLLM.
    pub const VLLM: Self = Self::COMPATIBLE;
    /// llama.cpp's server.
    pub const LLAMA_CPP: Self = Self {
        named_tool_choice: false,
        ..Self::COMPATIBLE
    };
}
