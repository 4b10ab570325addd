//! The attributes of callspec. Use them through the `callspec` facade.
//!
//! ```
//! use callspec::prelude::*;
//!
//! /// Add two numbers.
//! #[tool]
//! fn add(a: i64, b: i64) -> i64 {
//!     a + b
//! }
//!
//! assert_eq!(add::call(2, 3), 5);
//! ```

mod parameter;
mod tool;

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Path, parse_macro_input, parse_quote};

/// Makes a tool of a function, async or not. One that is not runs on a blocking thread.
///
/// The name comes from the function, and the descriptions from the doc comments on it and on its
/// parameters; `#[tool(name = "..", description = "..")]` overrides them. It may return anything
/// that is `Serialize`, a `ToolOutput`, or a `Result` of either.
///
/// | Parameter | Meaning |
/// |---|---|
/// | `x: T` or `x: &T` | a required argument |
/// | `x: Option<T>` | an optional one |
/// | `#[arg(default)]`, `#[arg(default = 10)]` | an optional one with a default |
/// | `#[arg(name = "..", description = "..")]` | what the model is told instead |
/// | `scope: &Scope` | the scope: session id, metadata, events |
/// | `#[context] x: &T` | the value given to `.context(..)` |
///
/// Afterwards `name` is a function that makes the tool, so both `.tool(name)` and
/// `.tool(name().timeout(..))` work, and `name::call(..)` is the function as it was written.
/// Without the facade, add `crate = callspec_tools`.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, function: TokenStream) -> TokenStream {
    let mut parsed = tool::Options::default();
    let parser = syn::meta::parser(|meta| parsed.read(&meta));
    parse_macro_input!(options with parser);
    tool::expand(parsed, parse_macro_input!(function))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Derives `Serialize`, `Deserialize` and `JsonSchema`, for a typed answer or a tool's argument or
/// result, in a crate that does not depend on serde and schemars itself.
#[proc_macro_attribute]
pub fn data(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut root: Path = parse_quote!(::callspec);
    let parser = syn::meta::parser(|meta| {
        if !meta.path.is_ident("crate") {
            return Err(meta.error("expected `crate = path`"));
        }
        root = meta.value()?.parse()?;
        Ok(())
    });
    parse_macro_input!(options with parser);
    let derives = derives(&root);
    let item = proc_macro2::TokenStream::from(item);
    quote!(#[derive(#root::__private::serde::Serialize)] #derives #item).into()
}

fn derives(root: &Path) -> proc_macro2::TokenStream {
    let path_of = |name| format!("{}::__private::{name}", root.to_token_stream());
    let serde = path_of("serde");
    let schemars = path_of("schemars");
    quote! {
        #[derive(#root::__private::serde::Deserialize, #root::__private::schemars::JsonSchema)]
        #[serde(crate = #serde)]
        #[schemars(crate = #schemars)]
    }
}

fn is_doc(attribute: &Attribute) -> bool {
    attribute.path().is_ident("doc")
}
