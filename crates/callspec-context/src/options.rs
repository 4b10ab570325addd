//! The settings of a [`Compaction`](crate::Compaction).

use std::sync::Arc;

use callspec_core::engine::Engine;

use crate::lessons::Lessons;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) is_off: bool,
    pub(crate) threshold: u64,
    pub(crate) window: Option<u32>,
    pub(crate) attachment_bytes: u64,
    pub(crate) model: Option<String>,
    pub(crate) engine: Option<Arc<dyn Engine>>,
    pub(crate) prompt: Option<String>,
    /// What refusals have taught of engines that name no host.
    pub(crate) lessons: Arc<Lessons>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            is_off: false,
            threshold: 100_000,
            window: None,
            // Gemini takes requests of up to 20 MB.
            attachment_bytes: 16 << 20,
            model: None,
            engine: None,
            prompt: None,
            lessons: Arc::default(),
        }
    }
}

impl Options {
    pub(crate) fn has_own_summariser(&self) -> bool {
        self.model.is_some() || self.engine.is_some()
    }
}
