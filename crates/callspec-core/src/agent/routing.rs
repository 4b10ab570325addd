//! Finding the engine for an agent's requests, so that a key goes only where it belongs.

use std::sync::Arc;

use crate::connection::{Connection, host_of};
use crate::engine::{Engine, Resolver, Route, SecretString};
use crate::{Error, Result};

/// Stands in for a run's key, in an engine that only shows where requests would go.
const KEY_TO_COME: &str = "none";

/// What an agent's builder was told about where its model lives.
#[derive(Clone, Default)]
pub(super) struct Routing {
    pub(super) route: Route,
    pub(super) engine: Option<Arc<dyn Engine>>,
    pub(super) resolver: Option<Resolver>,
    pub(super) needs_key_from_run: bool,
    /// The route that the key was given for, once `route` may have changed since.
    key_route: Option<Route>,
}

/// An engine, and the name by which it knows a model.
#[derive(Clone)]
pub(super) struct Resolved {
    pub(super) engine: Arc<dyn Engine>,
    pub(super) model: String,
}

impl Resolved {
    /// Where a key on `route` would go.
    fn destination<'a>(&'a self, route: &'a Route) -> &'a str {
        self.engine
            .host()
            .or(route.base_url.as_deref())
            .unwrap_or(self.engine.provider())
    }
}

impl Routing {
    pub(super) fn set_key(&mut self, key: SecretString) {
        self.route.api_key = Some(key);
        self.key_route = None;
    }

    /// Sets a part of the route. If that replaces a value, the key stays tied to the old one.
    pub(super) fn set(&mut self, part: fn(&mut Route) -> &mut Option<String>, value: String) {
        if part(&mut self.route).is_some() {
            self.tie_key();
        }
        *part(&mut self.route) = Some(value);
    }

    /// Ties the key to the route as it is now.
    pub(super) fn tie_key(&mut self) {
        if self.route.api_key.is_some() && self.key_route.is_none() {
            self.key_route = Some(self.route.clone());
        }
    }

    /// The agent's own engine and model.
    pub(super) fn resolve_own(&self, agent: &str) -> Result<Resolved> {
        let mut route = self.route.clone();
        if self.needs_key_from_run {
            route.api_key = Some(KEY_TO_COME.into());
            return self.resolve(agent, route);
        }
        let own = self.resolve(agent, route)?;
        if self.engine.is_none()
            && let Some(key_route) = &self.key_route
            && let Ok(original) = self.resolve(agent, key_route.clone())
        {
            let given_for = original.destination(key_route);
            check_key(
                agent,
                given_for,
                own.destination(&self.route),
                "`.api_key(..)`",
            )?;
        }
        Ok(own)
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
        self.check_own_key(agent, own, resolved.destination(&route))?;
        Ok(resolved)
    }

    /// Refuses a run that has no key, and would take the agent's elsewhere. Using the environment's
    /// in its place would bill someone else.
    fn check_own_key(&self, agent: &str, own: &Resolved, destination: &str) -> Result<()> {
        if self.route.api_key.is_none() {
            return Ok(());
        }
        check_key(
            agent,
            own.destination(&self.route),
            destination,
            "`RunConfig::api_key`",
        )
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
        let mut route = self.route_for(own, connection, model);
        if connection.keys.is_empty() {
            let resolved = self.resolve(agent, route.clone())?;
            self.check_own_key(agent, own, resolved.destination(&route))?;
            return Ok(resolved);
        }
        route.api_key = Some(KEY_TO_COME.into());
        let host = host_of(self.resolve(agent, route.clone())?.destination(&route));
        let Some(key) = connection.keys.get(&host) else {
            return Err(Error::Config(format!(
                "the run has no key for {agent:?}: add `RunConfig::api_key({host:?}, ..)`"
            )));
        };
        route.api_key = Some(key.clone());
        self.resolve(agent, route)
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

fn check_key(agent: &str, given_for: &str, destination: &str, fix: &str) -> Result<()> {
    if given_for == destination {
        return Ok(());
    }
    Err(Error::Config(format!(
        "the key of {agent:?} is for {given_for}, and is not sent to {destination}: \
         give it another with {fix}"
    )))
}
