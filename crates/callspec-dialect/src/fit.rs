//! A request's settings, fitted to what its model takes.

use std::collections::BTreeSet;
use std::sync::Mutex;

use callspec_core::engine::Request;
use callspec_core::{Effort, ToolChoice};
use callspec_models::{Model, Rules};
use callspec_util::lock;

/// The extra fields that go the way of `temperature`.
const SAMPLING_FIELDS: [&str; 2] = ["top_p", "top_k"];
/// Bounds the memory for warnings, since model names may come from outside.
const MAX_WARNINGS: usize = 1024;

/// The settings to send. One that the model refuses is the nearest that it takes, or is left out.
#[derive(Debug, Clone, Copy)]
pub struct Fit<'a> {
    /// What the model takes.
    pub rules: Rules,
    /// The most tokens that the model can give in one reply.
    pub output_limit: Option<u32>,
    /// The effort to send. An engine may change it, and the other settings follow.
    pub effort: Option<Effort>,
    request: Request<'a>,
}

impl<'a> Fit<'a> {
    /// `otherwise` are the dialect's rules for a model that the table does not know.
    pub fn new(request: Request<'a>, model: Option<Model>, otherwise: Rules) -> Self {
        let model = model.unwrap_or_default();
        let rules = model.rules.unwrap_or(otherwise);
        let wanted = request.settings().effort;
        Self {
            rules,
            output_limit: model.max_output_tokens,
            effort: wanted.and_then(|effort| rules.nearest_effort(effort)),
            request,
        }
    }

    /// Whether the model will think.
    pub fn is_thinking(&self) -> bool {
        self.effort.map_or(self.rules.thinks_by_default, |effort| {
            effort != Effort::None
        })
    }

    /// The temperature to send.
    pub fn temperature(&self) -> Option<f64> {
        self.request
            .settings()
            .temperature
            .filter(|_| self.takes_sampling())
    }

    /// The output limit to send, if the request has one.
    pub fn max_output_tokens(&self) -> Option<u32> {
        let wanted = self.request.settings().max_output_tokens?;
        Some(wanted.min(self.output_limit.unwrap_or(u32::MAX)))
    }

    /// Whether the model can be made to call a tool.
    pub fn may_force(&self) -> bool {
        self.rules.forced_tool.when(self.is_thinking())
    }

    /// Whether the request wants a tool call that the model cannot be made to give.
    pub fn lacks_force(&self) -> bool {
        let choice = self.request.tool_choice();
        !self.may_force() && matches!(choice, Some(ToolChoice::Required | ToolChoice::Tool(_)))
    }

    /// The user's extra fields to leave out.
    pub fn refused_fields(&self) -> &'static [&'static str] {
        if self.takes_sampling() {
            &[]
        } else {
            &SAMPLING_FIELDS
        }
    }

    /// Logs each setting that is not sent as it was given, once for each model.
    pub fn warn_of_changes(&self) {
        let wanted = self.request.settings();
        let changes = [
            (
                "effort",
                wanted.effort.is_some() && wanted.effort != self.effort,
            ),
            ("temperature", wanted.temperature != self.temperature()),
            (
                "max_output_tokens",
                wanted.max_output_tokens != self.max_output_tokens(),
            ),
            ("tool_choice", self.lacks_force()),
        ];
        let fields = self.refused_fields().iter();
        let fields = fields.map(|field| (*field, wanted.extra.contains_key(*field)));
        for (setting, is_changed) in changes.into_iter().chain(fields) {
            if is_changed {
                self.warn_of(setting);
            }
        }
    }

    /// Logs that `setting` is changed or left out, once for each model.
    pub fn warn_of(&self, setting: &'static str) {
        static WARNED: Mutex<BTreeSet<(String, &str)>> = Mutex::new(BTreeSet::new());
        let model = self.request.model();
        let is_new = {
            let mut warned = lock(&WARNED);
            warned.len() < MAX_WARNINGS && warned.insert((model.to_owned(), setting))
        };
        if is_new {
            tracing::warn!(
                model,
                setting,
                "the model refuses this setting, so it is changed or left out"
            );
        }
    }

    fn takes_sampling(&self) -> bool {
        self.rules.sampling.when(self.is_thinking())
    }
}
