use callspec::prelude::*;

/// Generic.
#[tool]
async fn generic<T>(value: T) {}

/// Misspelt.
#[tool(title = "x")]
async fn misspelt() {}

fn main() {}
