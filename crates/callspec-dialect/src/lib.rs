//! What an engine over HTTP is made of. The engine writes the request and reads the reply;
//! [`Api::exchange`] does the rest.
//!
//! ```
//! use callspec_dialect::{Api, Auth, Endpoint};
//!
//! let endpoint = Endpoint::new("https://llm.example.com/v1").api_key("secret");
//! let api = Api::new(endpoint, "example", Auth::Bearer, &[])?;
//! assert_eq!(api.uri("/chat")?, "https://llm.example.com/v1/chat");
//! # Ok::<(), callspec_core::Error>(())
//! ```

mod api;
mod clock;
mod cloud;
mod download;
mod endpoint;
mod failure;
mod fit;
mod lenient;
mod offer;
mod overflow;
mod portable;
mod reply;
mod retry;
mod sse;
mod strict;
mod token;
mod words;
mod writer;

pub use api::{Api, Auth};
use callspec_core::Result;
use callspec_core::engine::{Completion, Deltas};
pub use callspec_models as models;
pub use callspec_util::json::WriteJson;
pub use cloud::Cloud;
pub use download::Downloads;
pub use endpoint::Endpoint;
pub use failure::{broken_off, malformed, reported, unsupported};
pub use fit::Fit;
pub use lenient::{First, List, Loose, MAX_LIST, parse};
pub use offer::{Offer, OfferedTool};
pub use strict::Strict;
pub use words::{GEMINI_PLACEHOLDER_SIGNATURE, count_hosted_calls, finish_of, replayable_name};
pub use writer::BodyWriter;

/// Reads one reply.
pub trait Decoder: Default + Send + 'static {
    /// Reads a reply that came in one piece.
    ///
    /// # Errors
    /// If it reports an error, or is no reply.
    fn body(&mut self, json: &str) -> Result<()>;

    /// Reads the data of one event, and says whether nothing more can follow.
    ///
    /// # Errors
    /// If it reports an error, or cannot be read.
    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool>;

    /// The reply.
    ///
    /// # Errors
    /// [`broken_off`], unless the dialect's end marker was seen.
    fn finish(self) -> Result<Completion>;
}
