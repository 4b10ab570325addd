//! Where one run's requests go, if not where its agents would send them.

use std::collections::BTreeMap;
use std::sync::Arc;

use callspec_util::setting::tidy;

use crate::engine::{Engine, SecretString};

#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// If it is set, nothing else is.
    pub(crate) engine: Option<Arc<dyn Engine>>,
    pub(crate) provider: Option<String>,
    pub(crate) base_url: Option<String>,
    /// By the [host](host_of) that each is for.
    pub(crate) keys: BTreeMap<String, SecretString>,
}

impl Connection {
    pub(crate) fn is_set(&self) -> bool {
        self.has_credentials() || self.provider.is_some() || self.base_url.is_some()
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.engine.is_some() || !self.keys.is_empty()
    }

    /// This connection, with `base` filling what it leaves open.
    pub(crate) fn over(mut self, base: &Self) -> Self {
        if !self.is_set() {
            return base.clone();
        }
        if self.engine.is_some() {
            return self;
        }
        for (host, key) in &base.keys {
            self.keys.entry(host.clone()).or_insert_with(|| key.clone());
        }
        // An address belongs to the provider that it was given with.
        let changes_provider = self.provider.is_some() && self.provider != base.provider;
        if !(changes_provider && base.provider.is_some()) {
            self.base_url = self.base_url.or_else(|| base.base_url.clone());
        }
        self.provider = self.provider.or_else(|| base.provider.clone());
        self
    }
}

/// The host and any port of `address`, which is a URL or just that.
pub(crate) fn host_of(address: &str) -> String {
    let address = tidy(address);
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = address.split(['/', '?']).next().unwrap_or_default();
    host.to_ascii_lowercase()
}
