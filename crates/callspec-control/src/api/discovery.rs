//! Finding the mesh's functions by node, name, tag and health.

use callspec_http_server::{Refusal, Reply};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Call, ok};
use crate::execution::Json;
use crate::registration::Function;
use crate::registry::{Instance, representative};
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
        let nodes = self.plane.registry.nodes();
        let agents = [self.list("agent"), self.list("agent_ids")].concat();
        let health = self.parameter("health_status");
        let is_filtered = ["reasoner", "skill", "tags"]
            .iter()
            .any(|filter| self.parameter(filter).is_some());
        let mut found = Vec::new();
        for (id, instances) in nodes.iter() {
            if !agents.is_empty() && !agents.contains(id) {
                continue;
            }
            let Some(instance) = representative(instances) else {
                continue;
            };
            if health
                .as_deref()
                .is_some_and(|wanted| wanted != instance.health())
            {
                continue;
            }
            let node = Capability {
                agent_id: &instance.registration.id,
                deployment_type: "long_running",
                summary: instance.summary(),
                reasoners: self.listings(instance, "reasoner"),
                skills: self.listings(instance, "skill"),
            };
            if !is_filtered || !node.reasoners.is_empty() || !node.skills.is_empty() {
                found.push(node);
            }
        }

        let limit = self
            .count("limit")?
            .unwrap_or(DEFAULT_PAGE)
            .clamp(1, MAX_PAGE);
        let offset = self.count("offset")?.unwrap_or(0);
        let rest = found.get(offset..).unwrap_or_default();
        let page = &rest[..rest.len().min(limit)];
        match self.parameter("format").as_deref() {
            None | Some("json") => {
                let has_more = rest.len() > limit;
                let totals = json!({
                    "discovered_at": rfc3339(now()),
                    "total_agents": found.len(),
                    "total_reasoners": found.iter().map(|node| node.reasoners.len()).sum::<usize>(),
                    "total_skills": found.iter().map(|node| node.skills.len()).sum::<usize>(),
                    "pagination": { "limit": limit, "offset": offset, "has_more": has_more },
                });
                ok(&Page {
                    totals,
                    capabilities: page,
                })
            }
            Some("compact") => {
                let mut reasoners = Vec::new();
                let mut skills = Vec::new();
                for node in page {
                    reasoners.extend(node.compact(&node.reasoners));
                    skills.extend(node.compact(&node.skills));
                }
                ok(&json!({
                    "discovered_at": rfc3339(now()),
                    "reasoners": reasoners,
                    "skills": skills,
                }))
            }
            Some(_) => Err(Refusal::bad_request("format is json or compact")),
        }
    }

    fn count(&self, name: &str) -> Answer<Option<usize>> {
        let Some(text) = self.parameter(name) else {
            return Ok(None);
        };
        let malformed = |_| Refusal::bad_request(format!("{name} is not a count"));
        text.parse().map(Some).map_err(malformed)
    }

    fn flag(&self, name: &str) -> Option<bool> {
        let given = self.parameter(name)?;
        Some(given.eq_ignore_ascii_case("true") || given == "1")
    }

    fn listings<'a>(&self, instance: &'a Instance, kind: &str) -> Vec<Listing<'a>> {
        let names = self.list(kind);
        let tags = self.list("tags");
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
        let with_input = self.flag("include_input_schema").unwrap_or(false);
        let with_output = self.flag("include_output_schema").unwrap_or(false);
        let with_description = self.flag("include_descriptions").unwrap_or(true);
        let node = &instance.registration.id;
        let prefix = if kind == "skill" { "skill:" } else { "" };
        let functions = instance
            .registration
            .functions()
            .filter(|(own, function)| *own == kind && !is_for_other_kind && is_wanted(function));
        let listing = |(_, function): (_, &'a Function)| Listing {
            id: &function.id,
            invocation_target: format!("{node}:{prefix}{}", function.id),
            tags: function.tags.as_deref().unwrap_or_default(),
            description: function.description.as_ref().filter(|_| with_description),
            input_schema: function.input_schema.as_ref().filter(|_| with_input),
            output_schema: function.output_schema.as_ref().filter(|_| with_output),
        };
        functions.map(listing).collect()
    }
}

impl Capability<'_> {
    fn compact(&self, listings: &[Listing<'_>]) -> impl Iterator<Item = Value> {
        listings.iter().map(|listing| {
            json!({
                "id": listing.id,
                "agent_id": self.agent_id,
                "target": listing.invocation_target,
                "tags": listing.tags,
            })
        })
    }
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, after_first)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (inner, last) = after_first.rsplit_once('*').unwrap_or(("", after_first));
    let middle = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    let Some(mut rest) = middle else {
        return false;
    };
    for piece in inner.split('*') {
        let Some((_, after)) = rest.split_once(piece) else {
            return false;
        };
        rest = after;
    }
    true
}
