//! Where one run's requests go, if not where its agents would send them.

use std::sync::{Arc, OnceLock};

use crate::engine::{Engine, SecretString};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// If it is set, nothing else is.
    pub(crate) engine: Option<Arc<dyn Engine>>,
    pub(crate) provider: Option<String>,
    pub(crate) base_url: Option<String>,
    pub(crate) key: Option<RunKey>,
}

/// A key that is never sent to two places.
#[derive(Clone)]
pub(crate) struct RunKey {
    secret: SecretString,
    /// Where it went first. Clones share it.
    destination: Arc<OnceLock<String>>,
    /// An inner configuration has named another provider or address than it was given for.
    is_misdirected: bool,
}

impl Connection {
    pub(crate) fn is_set(&self) -> bool {
        self.engine.is_some()
            || self.provider.is_some()
            || self.base_url.is_some()
            || self.key.is_some()
    }

    /// This connection, with `base` filling what it leaves open.
    pub(crate) fn over(mut self, base: &Self) -> Self {
        if !self.is_set() {
            return base.clone();
        }
        if self.engine.is_some() {
            return self;
        }
        let changes_provider = self.provider.is_some() && self.provider != base.provider;
        let changes_url = self.base_url.is_some() && self.base_url != base.base_url;
        if self.key.is_none()
            && let Some(mut key) = base.key.clone()
        {
            key.is_misdirected |= changes_provider || changes_url;
            self.key = Some(key);
        }
        // An address belongs to the provider that it was given with.
        if !(changes_provider && base.provider.is_some()) {
            self.base_url = self.base_url.or_else(|| base.base_url.clone());
        }
        self.provider = self.provider.or_else(|| base.provider.clone());
        self
    }
}

impl RunKey {
    pub(crate) fn new(secret: SecretString) -> Self {
        Self {
            secret,
            destination: Arc::default(),
            is_misdirected: false,
        }
    }

    pub(crate) fn secret(&self) -> &SecretString {
        &self.secret
    }

    /// Binds the key to `destination`, unless it belongs elsewhere.
    pub(crate) fn check_destination(&self, destination: &str) -> Result<()> {
        if self.is_misdirected
            || self.destination.get_or_init(|| destination.to_owned()) != destination
        {
            return Err(Error::Config(
                "the run's key would go to a second provider or address: give the calls that go \
                 there a `RunConfig::api_key` of their own"
                    .into(),
            ));
        }
        Ok(())
    }
}
