//! What a node tells the plane when it joins.

use serde::{Deserialize, Serialize};

use crate::execution::Json;

/// What a process says of itself, as it is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) id: String,
    pub(crate) base_url: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) team_id: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) lifecycle_status: Option<String>,
    pub(crate) reasoners: Option<Vec<Function>>,
    pub(crate) skills: Option<Vec<Function>>,
    /// What a callspec node wants to see with each call. Such a node runs an execution once,
    /// however often it is sent.
    pub(crate) callspec_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Function {
    pub(crate) id: String,
    pub(crate) description: Option<String>,
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) input_schema: Option<Json>,
    pub(crate) output_schema: Option<Json>,
}

impl Registration {
    pub(crate) fn functions(&self) -> impl Iterator<Item = (&'static str, &Function)> {
        let of = |kind, list| {
            Option::iter(list)
                .flatten()
                .map(move |function| (kind, function))
        };
        of("reasoner", &self.reasoners).chain(of("skill", &self.skills))
    }

    /// A reasoner wins over a skill of its name.
    pub(crate) fn kind_of(&self, function: &str) -> Option<&'static str> {
        self.functions()
            .find(|(_, known)| known.id == function)
            .map(|(kind, _)| kind)
    }
}
