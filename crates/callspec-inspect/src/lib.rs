//! A web page that shows what a store's turns did: find one, and see each request as its model saw
//! it. It only reads.
//!
//! ```
//! use callspec::prelude::*;
//! use callspec_inspect::Inspector;
//!
//! fn routes(store: SqliteStore, key: &str) -> Result<axum::Router> {
//!     Ok(axum::Router::new().nest_service("/inspect", Inspector::new(store, key)?))
//! }
//! ```
//!
//! The crate also has the program `callspec-inspect`, which serves the page by itself.

mod chart;
mod index;
mod routes;
mod row;
mod search;
mod turn;

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::Request;
use axum::response::Response;
use axum::{BoxError, Router};
use callspec_core::store::IntoStore;
use callspec_core::{BoxFuture, Error, Result};
use callspec_util::setting::tidy;
use index::Index;
use routes::Access;
use tokio::net::TcpListener;
use tower::{Service, ServiceExt};

/// The inspector's page and its data: a tower `Service` to nest at a path. Cheap to clone.
///
/// Whoever may use it reads every owner's conversations.
#[derive(Clone)]
pub struct Inspector {
    router: Router,
    index: Arc<Index>,
    is_local: bool,
}

impl Inspector {
    /// One whose page asks for `key`.
    ///
    /// # Errors
    /// If the key is empty, or has a character that a browser cannot send.
    pub fn new(store: impl IntoStore, key: &str) -> Result<Self> {
        let key = tidy(key);
        if key.is_empty() || !key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(Error::Config(
                "the inspector's key must be ASCII text, and not empty".into(),
            ));
        }
        Ok(Self::with_access(store, Access::Key(key.into())))
    }

    /// One with no key, for a server that listens only on loopback. It keeps other web pages out.
    pub fn local(store: impl IntoStore) -> Self {
        Self::with_access(store, Access::Local)
    }

    /// One that answers every request, to mount behind a login of your own.
    pub fn unguarded(store: impl IntoStore) -> Self {
        Self::with_access(store, Access::Anyone)
    }

    fn with_access(store: impl IntoStore, access: Access) -> Self {
        let index = Arc::new(Index::new(store.into_store()));
        Self {
            is_local: matches!(access, Access::Local),
            router: routes::all(index.clone(), access),
            index,
        }
    }

    /// Serves the page by itself until `shutdown` comes.
    ///
    /// # Errors
    /// If the listener is not on loopback for a [`local`](Inspector::local) one.
    pub async fn serve_on(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        if self.is_local && !listener.local_addr()?.ip().is_loopback() {
            return Err(Error::Config(
                "with no key, the inspector listens only on loopback".into(),
            ));
        }
        self.index.start_refresh();
        let answer = move |request: Request<_>| {
            let answered = self.router.clone().oneshot(request);
            async {
                let Ok(reply) = answered.await;
                reply
            }
        };
        callspec_http_server::serve(listener, answer, shutdown).await;
        Ok(())
    }
}

impl<B> Service<Request<B>> for Inspector
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.router.clone().oneshot(request.map(Body::new)))
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}
