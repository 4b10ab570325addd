use crate::registration::Function;
use callspec_http_server::{Refusal, Reply};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Call, ok};
use crate::execution::Json;
use crate::registry::{Instance, spokesman};
use crate::{Answer, now, rfc3339};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 500;

#[derive(Serialize)]
struct Capability<'a> {
    agent_id: &'a str,
    deployment_type: &'static str,
    #[serde(flatten)]
    summary: Value,
    reasoners: Vec<Listing<'a>>,
    skills: Vec<Listing<'a>>,
}

#[derive(Serialize)]
struct Listing<'a> {
    id: &'a str,
    invocation_target: String,
    tags: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_schema: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a Json>,
}

#[derive(Serialize)]
struct Page<'a> {
    #[serde(flatten)]
    totals: Value,
    capabilities: &'a [Capability<'a>],
}

impl Call {
    pub(super) async fn discover(&self) -> Answer<Reply> {
        self.plane.refresh_registry().await?;
        let (nodes, agents, health) = (
            self.plane.registry.nodes(),
            [self.list("agent"), self.list("agent_ids")].concat(),
            self.parameter("health_status"),
        );
        let is_filtered = ["reasoner", "skill", "tags"]
            .iter()
            .any(|filter| self.parameter(filter).is_some());
        let found = nodes
            .iter()
            .filter(|(id, _)| agents.is_empty() || agents.contains(id))
            .filter_map(|(_, instances)| spokesman(instances));
        let found = found
            .filter(|instance| {
                health
                    .as_deref()
                    .is_none_or(|wanted| wanted == instance.health())
            })
            .map(|instance| Capability {
                agent_id: &instance.registration.id,
                deployment_type: "long_running",
                summary: instance.summary(),
                reasoners: self.listings(instance, "reasoner"),
                skills: self.listings(instance, "skill"),
            });
        let found =
            Vec::from_iter(found.filter(|node| {
                !is_filtered || !node.reasoners.is_empty() || !node.skills.is_empty()
            }));

        let number = |name| {
            self.parameter(name)
                .map(|text| {
                    text.parse()
                        .map_err(|_| Refusal::bad_request(format!("{name} is not a count")))
                })
                .transpose()
        };
        let (limit, offset) = (
            number("limit")?.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE),
            number("offset")?.unwrap_or(0),
        );
        let rest = found.get(offset..).unwrap_or_default();
        let page = &rest[..rest.len().min(limit)];
        match self.parameter("format").as_deref() {
            None | Some("json") => {
                let totals = json!({
                    "discovered_at": rfc3339(now()),
                    "total_agents": found.len(),
                    "total_reasoners": found.iter().map(|node| node.reasoners.len()).sum::<usize>(),
                    "total_skills": found.iter().map(|node| node.skills.len()).sum::<usize>(),
                    "pagination": { "limit": limit, "offset": offset, "has_more": rest.len() > limit },
                });
                ok(&Page {
                    totals,
                    capabilities: page,
                })
            }
            Some("compact") => {
                let [reasoners, skills] = [false, true].map(|skills| {
                    Vec::from_iter(page.iter().flat_map(|node| node.compact(skills)))
                });
                ok(
                    &json!({ "discovered_at": rfc3339(now()), "reasoners": reasoners, "skills": skills }),
                )
            }
            Some(_) => Err(Refusal::bad_request("format is json or compact")),
        }
    }

    fn listings<'a>(&self, instance: &'a Instance, kind: &str) -> Vec<Listing<'a>> {
        let (names, tags) = (self.list(kind), self.list("tags"));
        let is_for_other_kind = names.is_empty()
            && ["reasoner", "skill"]
                .iter()
                .any(|filter| self.parameter(filter).is_some());
        let is_wanted = |function: &Function| {
            let is_tagged = |pattern: &String| {
                function
                    .tags
                    .iter()
                    .flatten()
                    .any(|tag| matches(pattern, tag))
            };
            (names.is_empty() || names.iter().any(|pattern| matches(pattern, &function.id)))
                && (tags.is_empty() || tags.iter().any(is_tagged))
        };
        let [input, output, description] = [
            "include_input_schema",
            "include_output_schema",
            "include_descriptions",
        ]
        .map(|flag| {
            self.parameter(flag)
                .map(|given| given.eq_ignore_ascii_case("true") || given == "1")
        });
        let functions = instance
            .registration
            .functions()
            .filter(|(own, function)| *own == kind && !is_for_other_kind && is_wanted(function));
        let listing = |(_, function): (_, &'a Function)| Listing {
            id: &function.id,
            invocation_target: format!(
                "{}:{}{}",
                instance.registration.id,
                if kind == "skill" { "skill:" } else { "" },
                function.id
            ),
            tags: function.tags.as_deref().unwrap_or_default(),
            description: function
                .description
                .as_ref()
                .filter(|_| description != Some(false)),
            input_schema: function
                .input_schema
                .as_ref()
                .filter(|_| input == Some(true)),
            output_schema: function
                .output_schema
                .as_ref()
                .filter(|_| output == Some(true)),
        };
        functions.map(listing).collect()
    }
}

impl Capability<'_> {
    fn compact(&self, skills: bool) -> impl Iterator<Item = Value> {
        let entry = |f: &Listing<'_>| json!({ "id": f.id, "agent_id": self.agent_id, "target": f.invocation_target, "tags": f.tags });
        if skills {
            &self.skills
        } else {
            &self.reasoners
        }
        .iter()
        .map(entry)
    }
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some(((first, _), (inner, last))) = pattern.split_once('*').zip(pattern.rsplit_once('*'))
    else {
        return pattern == text;
    };
    let middle = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| {
            inner
                .split('*')
                .skip(1)
                .try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))
        })
        .is_some()
}
