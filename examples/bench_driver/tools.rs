use callspec::prelude::*;

pub(crate) fn all() -> [FunctionTool; 5] {
    [
        add(),
        get_weather(),
        search_docs(),
        create_ticket(),
        convert_currency(),
    ]
    .map(FunctionTool::read_only)
}

/// Add two integers and return the sum.
#[tool]
async fn add(a: i64, b: i64) -> i64 {
    a + b
}

/// Get the weather forecast for a city.
#[tool]
async fn get_weather(city: String, days: i64) -> String {
    format!("{days} sunny days in {city}")
}

/// Search the help pages for a phrase.
#[tool]
async fn search_docs(query: String, limit: i64) -> String {
    crate::contract::page(&query, limit as usize)
}

/// Open a support ticket and return its id.
#[tool]
async fn create_ticket(title: String, body: String, urgent: bool) -> String {
    format!("{title}-{}-{urgent}", body.len())
}

/// Convert an amount between two currencies.
#[tool]
async fn convert_currency(amount: f64, source: String, target: String) -> String {
    format!("{amount} {source} is {amount} {target}")
}
