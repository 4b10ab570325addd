//! A front end's settings, and the router and server that are made of them.

use std::convert::Infallible;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use callspec_core::error::BoxError;
use callspec_core::{BoxFuture, Error, Result};
use callspec_http_server::{self as server, Refusal, header};
use callspec_runner::{Runner, Turn};
use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::net::{TcpListener, ToSocketAddrs};
use tower::ServiceExt;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::{Answer, Parts, Rejection};

/// With the time for effects, this is within the 30 s after which Kubernetes kills a process.
const DEFAULT_SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// For clients to read the ends of their streams.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);

/// One front end's own options, and its routes.
pub trait Protocol<T>: Clone + Default + Send + Sync + 'static {
    /// Where the routes are when it serves by itself.
    const PATH: &str = "/";

    /// Their handlers start with a [`Visit`](crate::Visit).
    fn routes() -> Routes<T, Self>;
}

/// The routes of a [`Protocol`].
pub type Routes<T, P> = Router<Arc<Config<T, P>>>;

type Prepare<T> = dyn Fn(Turn<T>, &Parts) -> Turn<T> + Send + Sync;
type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// The settings of a [`Backend`].
pub struct Config<T, P> {
    /// Runs the turns, and has the store.
    pub runner: Runner<T>,
    /// The protocol's own.
    pub options: P,
    pub(crate) prepare: Arc<Prepare<T>>,
    pub(crate) identify: Arc<Identify>,
    is_local: bool,
    origins: Vec<HeaderValue>,
    shutdown_signal: Shared<BoxFuture<'static, ()>>,
    shutdown_grace: Duration,
}

/// A runner behind a protocol. [`front_end!`](crate::front_end) documents its methods.
pub struct Backend<T, P> {
    config: Arc<Config<T, P>>,
    /// Made for the first request.
    router: Arc<OnceLock<Router>>,
}

impl<T: Answer, P: Protocol<T>> Backend<T, P> {
    /// For the users that `identify` names.
    pub fn new(
        runner: Runner<T>,
        identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let config = Config {
            runner,
            options: P::default(),
            prepare: Arc::new(|turn, _| turn),
            identify: Arc::new(identify),
            is_local: false,
            origins: Vec::new(),
            shutdown_signal: std::future::pending().boxed().shared(),
            shutdown_grace: DEFAULT_SHUTDOWN_GRACE,
        };
        Self {
            config: Arc::new(config),
            router: Arc::default(),
        }
    }

    /// For the one person at this machine.
    pub fn single_user(runner: Runner<T>) -> Self {
        let identify = |request: &Parts| server::is_loopback_host(request).then(|| "local".into());
        Self::new(runner, identify).with(|config| config.is_local = true)
    }

    /// Adjusts each turn from its request.
    pub fn prepare(
        self,
        prepare: impl Fn(Turn<T>, &Parts) -> Turn<T> + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| config.prepare = Arc::new(prepare))
    }

    /// Lets pages at this origin ask.
    pub fn allow_origin(self, origin: &str) -> Self {
        let origin = origin.trim().trim_end_matches('/').to_ascii_lowercase();
        // No request can come from one that is no header's value.
        self.with(|config| config.origins.extend(HeaderValue::try_from(origin)))
    }

    /// Ends [`serve`](Backend::serve) when `signal` comes.
    pub fn shutdown_on(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.with(|config| config.shutdown_signal = signal.boxed().shared())
    }

    /// How long running turns then get.
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        self.with(|config| config.shutdown_grace = grace)
    }

    /// Changes the protocol's own options.
    pub fn with_options(self, change: impl FnOnce(&mut P)) -> Self {
        self.with(|config| change(&mut config.options))
    }

    fn with(mut self, change: impl FnOnce(&mut Config<T, P>)) -> Self {
        self.router = Arc::default();
        change(Arc::make_mut(&mut self.config));
        self
    }

    /// Answers one request.
    pub fn answer<B>(&self, request: Request<B>) -> BoxFuture<'static, Result<Response, Infallible>>
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Box::pin(self.router().clone().oneshot(request.map(Body::new)))
    }

    fn router(&self) -> &Router {
        self.router.get_or_init(|| {
            let origins: Arc<[HeaderValue]> = self.config.origins.clone().into();
            let allowed = origins.clone();
            let cors = CorsLayer::new()
                .allow_origin(AllowOrigin::predicate(move |origin, _| {
                    allowed.contains(origin)
                }))
                .allow_methods(AllowMethods::mirror_request())
                .allow_headers(AllowHeaders::mirror_request())
                .allow_credentials(true);
            let routes = P::routes().with_state(self.config.clone());
            routes
                .layer(cors)
                .layer(from_fn_with_state(origins, refuse_other_sites))
        })
    }

    /// Listens at `address` until it is shut down.
    ///
    /// # Errors
    /// If it cannot listen there, or may not.
    pub async fn serve(self, address: impl ToSocketAddrs) -> Result<()> {
        let listener = TcpListener::bind(address).await;
        self.serve_on(listener.map_err(|why| Error::Config(format!("cannot listen: {why}")))?)
            .await
    }

    /// As [`serve`](Backend::serve), on a listener of your own.
    ///
    /// # Errors
    /// If its address is not loopback for a single user.
    pub async fn serve_on(self, listener: TcpListener) -> Result<()> {
        let config = &self.config;
        if config.is_local && !listener.local_addr()?.ip().is_loopback() {
            let why = "`single_user` listens only on loopback: use `new` to serve others";
            return Err(Error::Config(why.into()));
        }
        let router = match P::PATH {
            "/" => self.router().clone(),
            path => Router::new().nest_service(path, self.router().clone()),
        };

        let signal = config.shutdown_signal.clone();
        let answer = move |request| router.clone().oneshot(request).map(|Ok(reply)| reply);
        let mut serving = pin!(server::serve(listener, answer, signal.clone()));
        let mut shutting_down =
            pin!(signal.then(|()| config.runner.shutdown(config.shutdown_grace)));
        tokio::select! {
            // The turns of clients that have gone may still be finishing.
            () = &mut serving => shutting_down.await,
            () = &mut shutting_down => drop(tokio::time::timeout(TIME_TO_FLUSH, serving).await),
        }
        Ok(())
    }
}

/// CORS keeps a page from reading a reply, but not from having a simple request carried out.
async fn refuse_other_sites(
    State(allowed): State<Arc<[HeaderValue]>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let is_allowed = headers
        .get(ORIGIN)
        .is_some_and(|origin| allowed.contains(origin));
    if header(headers, "sec-fetch-site") == Some("cross-site") && !is_allowed {
        let why = "this origin is not allowed: see `allow_origin`";
        return Rejection::from(Refusal::new(StatusCode::FORBIDDEN, why)).into_response();
    }
    next.run(request).await
}

impl<T, P: Clone> Clone for Config<T, P> {
    fn clone(&self) -> Self {
        Self {
            runner: self.runner.clone(),
            options: self.options.clone(),
            prepare: self.prepare.clone(),
            identify: self.identify.clone(),
            origins: self.origins.clone(),
            shutdown_signal: self.shutdown_signal.clone(),
            ..*self
        }
    }
}

impl<T, P> Clone for Backend<T, P> {
    fn clone(&self) -> Self {
        Self {
            config: self.config.clone(),
            router: self.router.clone(),
        }
    }
}

impl<T, P> fmt::Debug for Config<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("origins", &self.origins)
            .finish_non_exhaustive()
    }
}

impl<T, P> fmt::Debug for Backend<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}
