//! The transport that callspec's engines share, on hyper and rustls.
//!
//! An [`Endpoint`] says where a provider is, and a [`Client`] how to reach it. Engines are built on [`dialect`].
//!
//! ```
//! use std::time::Duration;
//! use callspec_http::{Client, Endpoint};
//!
//! let client = Client::builder().connect_timeout(Duration::from_secs(2)).retries(4).build()?;
//! let endpoint = Endpoint::new("https://llm.example.com/v1").api_key("secret").client(client);
//! assert!(!format!("{endpoint:?}").contains("secret"));
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod client;
pub mod dialect;
mod endpoint;
#[cfg(feature = "server")]
pub mod server;

pub use client::{Body, Client, ClientBuilder, Delivery, ResponseBody, Transport};
pub use endpoint::Endpoint;
pub use http;
