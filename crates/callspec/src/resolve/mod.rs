//! From a provider, a base URL or a model's name to an engine with the right key.
//!
//! The provider's name picks the preset if there is one, else the base URL does, else the model's
//! name. A key from the environment goes only to the preset's official origin, or to the URL in the
//! preset's own variable.

mod presets;

use std::sync::Arc;

use callspec_core::engine::{Engine, ExposeSecret, Route};
use callspec_core::{Error, Result};
use callspec_dialect::Endpoint;
use callspec_http::http::Uri;
use callspec_util::setting::{tidy, variable};
use presets::{AZURE_DEPLOYMENT, COMPATIBLE, PRESETS, Preset};

const DEFAULT_MODEL: &str = "gemini-3.5-flash-lite";

pub(crate) fn resolve(route: &Route) -> Result<(Arc<dyn Engine>, String)> {
    let provider = filled(route.provider.as_deref());
    let base_url = filled(route.base_url.as_deref());
    let model = filled(route.model.as_deref());
    let name = model.unwrap_or(DEFAULT_MODEL);
    let (preset, name) = match (provider, base_url) {
        (Some(provider), _) => match by_name(provider) {
            Some(preset) => (preset, name.to_owned()),
            None => return Err(unknown(format!("the provider {provider:?} is not known"))),
        },
        (None, Some(url)) => (by_url(url), name.to_owned()),
        (None, None) => by_model(name)?,
    };
    let url = base_url
        .map(str::to_owned)
        .or_else(|| variable(preset.url_variable));
    let provider = preset.name();
    let names_deployment = url
        .as_ref()
        .is_some_and(|url| url.contains("/openai/deployments/"));
    let preset = if provider == "azure" && names_deployment {
        &AZURE_DEPLOYMENT
    } else {
        preset
    };
    if url.is_none() && preset.base_url.is_empty() && !preset.url_variable.is_empty() {
        return Err(Error::Config(format!(
            "{provider} needs an address: set {}, or use `.base_url(..)`",
            preset.url_variable
        )));
    }
    let needs_model = url.is_none() && preset.is_hosted() && !provider.starts_with("gemini");
    if needs_model && model.is_none() {
        return Err(Error::Config(format!(
            "{provider} needs a model: name one with `.model(..)`"
        )));
    }
    let url = url.as_deref().unwrap_or(preset.base_url);
    let endpoint = Endpoint::new(url).provider(provider);
    let keyed = match &route.api_key {
        Some(key) => filled(Some(key.expose_secret())).map(|key| endpoint.clone().api_key(key)),
        None if preset.is_official(url) || preset.is_configured(url) => {
            preset.credentials(endpoint.clone())
        }
        None => None,
    };
    let lacks_key = keyed.is_none() && preset.is_hosted() && preset.is_official(url);
    // A disabled feature is the first thing to fix.
    let engine = (preset.connect)(keyed.unwrap_or(endpoint))?;
    if lacks_key {
        let variables = preset.key_variables.join(" or ");
        return Err(Error::Config(format!(
            "{name} needs a key for {provider}: set {variables}, or use `.api_key(..)`"
        )));
    }
    Ok((engine, name))
}

fn by_name(name: &str) -> Option<&'static Preset> {
    let matches = |known: &&str| known.eq_ignore_ascii_case(name);
    PRESETS
        .iter()
        .find(|preset| preset.names.iter().any(matches))
}

fn by_url(url: &str) -> &'static Preset {
    // Of two presets for one server, the later speaks Chat Completions, which any stand-in for it
    // does too.
    let configured = || PRESETS.iter().rfind(|preset| preset.is_configured(url));
    let official = || PRESETS.iter().filter(|preset| preset.is_official(url));
    let by_path = official()
        .rev()
        .filter(|preset| url.contains(preset.base_url))
        .max_by_key(|preset| preset.base_url.len());
    by_path
        .or_else(|| official().next())
        .or_else(|| PRESETS.iter().find(|preset| preset.owns_host_of(url)))
        .or_else(configured)
        .unwrap_or(&COMPATIBLE)
}

fn by_model(model: &str) -> Result<(&'static Preset, String)> {
    if let Some((provider, name)) = model.split_once('/')
        && let Some(preset) = by_name(provider.trim())
    {
        return Ok((preset, name.trim().to_owned()));
    }
    let lower = model.to_ascii_lowercase();
    let is_tuned = lower.starts_with("ft:");
    // Open weights and Ollama's tags share prefixes with hosted models, and their prompts may be
    // meant to stay here.
    let may_be_local = lower.starts_with("gpt-oss")
        || (!is_tuned && lower.contains(':'))
        || lower.ends_with(".gguf");
    match PRESETS.iter().find(|preset| preset.serves(&lower)) {
        Some(preset) if !may_be_local => {
            let name = if is_tuned { model.to_owned() } else { lower };
            Ok((preset, name))
        }
        _ => Err(unknown(format!(
            "the name {model:?} does not tell who serves that model"
        ))),
    }
}

fn unknown(problem: String) -> Error {
    let names: Vec<_> = PRESETS.iter().map(Preset::name).collect();
    Error::Config(format!(
        "{problem}: give `.base_url(..)` alone, \
         or `.provider(..)` or `provider/model` with one of {}",
        names.join(", ")
    ))
}

impl Preset {
    fn name(&self) -> &'static str {
        self.names[0]
    }

    fn serves(&self, model: &str) -> bool {
        self.model_prefixes
            .iter()
            .any(|prefix| model.starts_with(prefix))
    }

    fn is_hosted(&self) -> bool {
        self.base_url.starts_with("https:")
    }

    fn is_official(&self, url: &str) -> bool {
        let origin = |url: &str| {
            let parts = url.parse::<Uri>().ok()?.into_parts();
            parts.scheme.zip(parts.authority)
        };
        let is_main = origin(url).is_some_and(|asked| Some(asked) == origin(self.base_url));
        // Anyone can have a host at a cloud, so only a maker's own regional hosts count.
        is_main || self.is_hosted() && self.owns_host_of(url)
    }

    fn owns_host_of(&self, url: &str) -> bool {
        let uri = url.parse::<Uri>().unwrap_or_default();
        let host = uri.host().unwrap_or_default().to_ascii_lowercase();
        uri.scheme_str() == Some("https")
            && self
                .host_suffixes
                .iter()
                .any(|suffix| host.ends_with(suffix))
    }

    fn is_configured(&self, url: &str) -> bool {
        variable(self.url_variable)
            .is_some_and(|set| set.trim_end_matches('/') == url.trim_end_matches('/'))
    }

    fn credentials(&self, endpoint: Endpoint) -> Option<Endpoint> {
        let key = self.key_variables.iter().find_map(|name| variable(name));
        let mut endpoint = match key {
            Some(key) => endpoint.api_key(key),
            None => {
                let token = variable(self.token_variable?)?;
                endpoint.header("authorization", format!("Bearer {token}"))
            }
        };
        for (header, name) in self.header_variables {
            if let Some(value) = variable(name) {
                endpoint = endpoint.header(header, value);
            }
        }
        Some(endpoint)
    }
}

fn filled(text: Option<&str>) -> Option<&str> {
    text.map(tidy).filter(|text| !text.is_empty())
}
