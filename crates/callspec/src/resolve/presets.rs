use std::sync::Arc;

use callspec_core::Result;
use callspec_core::engine::Engine;
use callspec_dialect::{Cloud, Endpoint};

pub(super) type Connect = fn(Endpoint) -> Result<Arc<dyn Engine>>;

pub(super) struct Preset {
    /// Its name, then its aliases.
    pub(super) names: &'static [&'static str],
    pub(super) connect: Connect,
    pub(super) base_url: &'static str,
    /// What the names of its other hosts end in: regional ones, or those of its customers.
    pub(super) host_suffixes: &'static [&'static str],
    pub(super) url_variable: &'static str,
    pub(super) key_variables: &'static [&'static str],
    /// Headers that go with a key from the environment, each with its variable.
    pub(super) header_variables: &'static [(&'static str, &'static str)],
    /// A variable with a bearer token that may stand in for the key.
    pub(super) token_variable: Option<&'static str>,
    pub(super) model_prefixes: &'static [&'static str],
}

macro_rules! connect {
    ($feature:literal, $engine:ident $(, $quirks:ident)?) => {{
        #[cfg(feature = $feature)]
        let connect: Connect = |endpoint| {
            let engine = crate::engine::$engine::new(endpoint $(, crate::engine::Quirks::$quirks)?);
            Ok(Arc::new(engine?))
        };
        #[cfg(not(feature = $feature))]
        let connect: Connect = |_| {
            let why = concat!(
                "this needs callspec's `",
                $feature,
                "` feature: enable it in Cargo.toml",
            );
            Err(crate::Error::Config(why.into()))
        };
        connect
    }};
}

/// Any server that speaks Chat Completions.
pub(super) const COMPATIBLE: Preset = Preset {
    names: &["openai-compatible"],
    connect: connect!("openai", ChatEngine, COMPATIBLE),
    base_url: "",
    host_suffixes: &[],
    url_variable: "",
    key_variables: &[],
    header_variables: &[],
    token_variable: None,
    model_prefixes: &[],
};

/// Azure's older addresses name a deployment, and serve only Chat Completions.
pub(super) const AZURE_DEPLOYMENT: Preset = Preset {
    names: &["azure"],
    connect: |endpoint| connect!("openai", ChatEngine, OPENAI)(endpoint.cloud(Cloud::Azure)),
    url_variable: "AZURE_OPENAI_ENDPOINT",
    key_variables: &["AZURE_OPENAI_API_KEY"],
    ..COMPATIBLE
};

const OPENAI: Preset = Preset {
    names: &["openai", "openai-responses"],
    connect: connect!("openai", ResponsesEngine),
    base_url: "https://api.openai.com/v1",
    host_suffixes: &[".api.openai.com"],
    url_variable: "OPENAI_BASE_URL",
    key_variables: &["OPENAI_API_KEY"],
    header_variables: &[
        ("openai-organization", "OPENAI_ORG_ID"),
        ("openai-project", "OPENAI_PROJECT_ID"),
    ],
    model_prefixes: &[
        "gpt-", "chatgpt-", "codex-", "o1", "o3", "o4", "ft:gpt-", "ft:o",
    ],
    ..COMPATIBLE
};

const GEMINI: Preset = Preset {
    names: &["gemini", "google"],
    connect: connect!("gemini", GeminiEngine),
    base_url: "https://generativelanguage.googleapis.com",
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    model_prefixes: &["gemini-", "models/gemini-"],
    ..COMPATIBLE
};

macro_rules! compatible {
    ($names:expr, $quirks:ident, $base_url:literal, $variables:literal, $prefixes:expr) => {
        Preset {
            names: &$names,
            connect: connect!("openai", ChatEngine, $quirks),
            base_url: $base_url,
            url_variable: concat!($variables, "_BASE_URL"),
            key_variables: &[concat!($variables, "_API_KEY")],
            model_prefixes: &$prefixes,
            ..COMPATIBLE
        }
    };
}

pub(super) const PRESETS: &[Preset] = &[
    OPENAI,
    Preset {
        names: &["openai-chat"],
        connect: connect!("openai", ChatEngine, OPENAI),
        model_prefixes: &[],
        ..OPENAI
    },
    Preset {
        names: &["azure"],
        connect: |endpoint| (OPENAI.connect)(endpoint.cloud(Cloud::Azure)),
        host_suffixes: &[".openai.azure.com", ".cognitiveservices.azure.com"],
        url_variable: "AZURE_OPENAI_ENDPOINT",
        key_variables: &["AZURE_OPENAI_API_KEY"],
        ..COMPATIBLE
    },
    Preset {
        names: &["anthropic", "claude"],
        connect: connect!("anthropic", AnthropicEngine),
        base_url: "https://api.anthropic.com",
        url_variable: "ANTHROPIC_BASE_URL",
        key_variables: &["ANTHROPIC_API_KEY"],
        token_variable: Some("ANTHROPIC_AUTH_TOKEN"),
        model_prefixes: &["claude-"],
        ..COMPATIBLE
    },
    GEMINI,
    Preset {
        names: &["gemini-chat"],
        connect: connect!("openai", ChatEngine, GEMINI),
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables: GEMINI.key_variables,
        ..COMPATIBLE
    },
    compatible!(["groq"], GROQ, "https://api.groq.com/openai/v1", "GROQ", []),
    compatible!(
        ["deepseek"],
        DEEPSEEK,
        "https://api.deepseek.com",
        "DEEPSEEK",
        ["deepseek-"]
    ),
    compatible!(
        ["xai", "grok"],
        XAI,
        "https://api.x.ai/v1",
        "XAI",
        ["grok-"]
    ),
    compatible!(
        ["openrouter"],
        OPENROUTER,
        "https://openrouter.ai/api/v1",
        "OPENROUTER",
        []
    ),
    compatible!(
        ["mistral"],
        MISTRAL,
        "https://api.mistral.ai/v1",
        "MISTRAL",
        [
            "mistral-",
            "magistral-",
            "ministral-",
            "codestral-",
            "devstral-",
            "pixtral-"
        ]
    ),
    compatible!(
        ["ollama"],
        OLLAMA,
        "http://localhost:11434/v1",
        "OLLAMA",
        []
    ),
    compatible!(["vllm"], VLLM, "http://localhost:8000/v1", "VLLM", []),
    compatible!(
        ["llama.cpp", "llamacpp", "llama-cpp"],
        LLAMA_CPP,
        "http://localhost:8080/v1",
        "LLAMA_CPP",
        []
    ),
];
