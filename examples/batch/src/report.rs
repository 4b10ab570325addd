//! What a batch has cost, and which of its mails have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use callspec::Usage;
use callspec_temporal::Status;

use crate::Order;

#[derive(Default)]
pub(crate) struct Report {
    orders: u64,
    articles: u64,
    usage: Usage,
    /// The numbers of the mails, by their error's code.
    failures: BTreeMap<String, BTreeSet<u64>>,
}

impl Report {
    pub(crate) fn add(&mut self, mail: u64, status: Status<Order>) {
        let code = match status {
            Status::Committed(reply) => {
                self.orders += 1;
                self.articles += u64::from(reply.output.quantity);
                self.usage += reply.usage;
                return;
            }
            Status::Failed(failure) => {
                self.usage += failure.usage;
                failure.code
            }
            _ => "stopped".into(),
        };
        self.failures.entry(code).or_default().insert(mail);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            orders,
            articles,
            usage,
            ..
        } = self;
        writeln!(f, "{orders} orders for {articles} articles")?;
        let cost = usage
            .cost()
            .map_or("no known price".into(), |dollars| format!("${dollars:.4}"));
        writeln!(
            f,
            "{} requests, {} tokens, {cost}",
            usage.requests,
            usage.total_tokens()
        )?;
        for (code, mails) in &self.failures {
            let first = Vec::from_iter(mails.iter().take(10));
            writeln!(
                f,
                "{} failed with `{code}`, starting with the mails {first:?}",
                mails.len()
            )?;
        }
        Ok(())
    }
}
