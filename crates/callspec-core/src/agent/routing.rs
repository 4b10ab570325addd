//! Finding the engine for an agent's requests, so that a key goes only where it belongs.

use std::sync::Arc;

use crate::connection::Connection;
use crate::engine::{Engine, Resolver, Route};
use crate::{Error, Result};

/// Stands in for the key at `build()`, for an agent that gets one from each run.
const KEY_TO_COME: &str = "none";

/// What an agent's builder was told about where its model lives.
#[derive(Clone, Default)]
pub(super) struct Routing {
    pub(super) route: Route,
    pub(super) engine: Option<Arc<dyn Engine>>,
    pub(super) resolver: Option<Resolver>,
    pub(super) needs_key_from_run: bool,
}

/// An engine, and the name by which it knows a model.
#[derive(Clone)]
pub(super) struct Resolved {
    pub(super) engine: Arc<dyn Engine>,
    pub(super) model: String,
}

impl Routing {
    /// The agent's own engine and model.
    pub(super) fn resolve_own(&self, agent: &str) -> Result<Resolved> {
        let mut route = self.route.clone();
        if self.needs_key_from_run {
            route.api_key = Some(KEY_TO_COME.into());
        }
        self.resolve(agent, route)
    }

    /// The engine for a run that names another `model`.
    pub(super) fn resolve_model(
        &self,
        agent: &str,
        own: &Resolved,
        model: &str,
    ) -> Result<Resolved> {
        let mut route = self.route.clone();
        route.model = Some(model.trim().to_owned());
        let resolved = self.resolve(agent, route.clone())?;
        // The agent's key was given for its own provider, which another model may not have.
        if route.api_key.is_some() && resolved.engine.provider() != own.engine.provider() {
            route.api_key = None;
            return self.resolve(agent, route);
        }
        Ok(resolved)
    }

    /// The engine for a run that has a `connection` of its own, and perhaps a `model`.
    pub(super) fn resolve_connection(
        &self,
        agent: &str,
        own: &Resolved,
        connection: &Connection,
        model: Option<&str>,
    ) -> Result<Resolved> {
        let model = model.map(str::trim);
        if let Some(engine) = &connection.engine {
            return Ok(Resolved {
                engine: engine.clone(),
                model: model.unwrap_or(&own.model).to_owned(),
            });
        }
        if self.engine.is_some() {
            return Err(Error::Config(format!(
                "{agent:?} was given its engine, so a run cannot change its provider, address or \
                 key: use `RunConfig::engine`"
            )));
        }
        let route = self.route_for(own, connection, model);
        let resolved = self.resolve(agent, route.clone())?;
        let provider = resolved.engine.provider();
        let goes_elsewhere =
            provider != own.engine.provider() || route.base_url != self.route.base_url;
        if let Some(key) = &connection.key {
            key.check_destination(route.base_url.as_deref().unwrap_or(provider))?;
        } else if self.route.api_key.is_some() && goes_elsewhere {
            return Err(Error::Config(format!(
                "the key of {agent:?} is not sent to the run's provider or address: give the run \
                 one with `RunConfig::api_key`"
            )));
        }
        Ok(resolved)
    }

    fn route_for(&self, own: &Resolved, connection: &Connection, model: Option<&str>) -> Route {
        let own_provider = own.engine.provider();
        let mut route = self.route.clone();
        route.model = Some(model.unwrap_or(&own.model).to_owned());
        // At another address the agent still speaks the dialect that its model's name led to.
        if model.is_none() && route.provider.is_none() && route.base_url.is_none() {
            route.provider = Some(own_provider.to_owned());
        }
        if let Some(provider) = &connection.provider {
            if !provider.eq_ignore_ascii_case(own_provider) {
                route.base_url = None;
            }
            route.provider = Some(provider.clone());
        }
        if let Some(url) = &connection.base_url {
            route.base_url = Some(url.clone());
        }
        if let Some(key) = &connection.key {
            route.api_key = Some(key.secret().clone());
        }
        route
    }

    fn resolve(&self, agent: &str, route: Route) -> Result<Resolved> {
        let (engine, model) = match (&self.engine, &self.resolver) {
            (Some(engine), _) => (engine.clone(), route.model.unwrap_or_default()),
            (None, Some(resolve)) => resolve(&route)?,
            (None, None) => {
                return Err(Error::Config(format!(
                    "{agent:?} has no engine: give it one with `.engine(..)`"
                )));
            }
        };
        Ok(Resolved { engine, model })
    }
}
