//! Mails that are made up, and a script that reads them as a model would.

use callspec::Prices;
use callspec::engine::Finish;
use callspec::models::{self, Model};
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step};

const PRODUCTS: [&str; 4] = ["kettle", "toaster", "lamp", "chair"];

/// One in 250 holds no order.
pub(crate) fn mail(number: u64) -> String {
    if number.is_multiple_of(250) {
        return "You have won a prize!".into();
    }
    let product = PRODUCTS[number as usize % PRODUCTS.len()];
    format!("Please send {} {product}s.", number % 7 + 2)
}

pub(crate) fn provider() -> MockProvider {
    MockProvider::from_fn(|request| -> MockResponse {
        let messages = request.body["messages"].as_array();
        let mail = messages.and_then(|it| it.last()?["content"].as_str());
        match read_order(mail.unwrap_or_default()) {
            Some(order) => Step::text(order).into(),
            None => Step::text("This is no order.")
                .finish(Finish::Refused)
                .into(),
        }
    })
}

pub(crate) fn agent_on(provider: &MockProvider) -> AgentBuilder {
    models::register(
        "script",
        Model::default().with_prices(Prices::new(0.2, 0.8)),
    );
    agent("Clerk")
        .provider("openai-chat")
        .base_url(provider.url())
        .model("script")
}

fn read_order(mail: &str) -> Option<callspec::Value> {
    let wish = mail.strip_prefix("Please send ")?.strip_suffix("s.")?;
    let (quantity, product) = wish.split_once(' ')?;
    Some(json!({ "product": product, "quantity": quantity.parse::<u32>().ok()? }))
}
