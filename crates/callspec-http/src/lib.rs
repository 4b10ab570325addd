//! The HTTP client that callspec's crates share, on hyper and rustls: a connection pool, TLS and
//! proxies. It knows nothing of models or agents.
//!
//! ```
//! use std::time::Duration;
//!
//! use callspec_http::Client;
//!
//! let client = Client::builder()
//!     .connect_timeout(Duration::from_secs(2))
//!     .retries(4)
//!     .build()?;
//! assert_eq!(client.limits().retries, 4);
//! # Ok::<(), callspec_http::ConfigError>(())
//! ```

mod body;
mod client;
mod connect;
mod error;
mod pool;

pub use body::Body;
pub use callspec_util::ConfigError;
pub use client::{Client, ClientBuilder, Limits, Transport};
pub use error::{Delivery, ForbiddenAddress, SendError};
pub use http;
pub use pool::ResponseBody;
