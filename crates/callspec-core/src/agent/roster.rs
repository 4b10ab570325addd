use std::collections::BTreeMap;
use std::sync::Arc;

use super::Blueprint;
use super::builder::Draft;
use crate::tool::ToolDefinition;
use crate::{Error, Result};

/// Every agent that a call can be handed to, but for the one it starts with. Transfers go by name,
/// so a cycle of agents holds no cycle of pointers.
pub(crate) struct Roster {
    peers: BTreeMap<Arc<str>, Arc<Blueprint>>,
    /// A transfer whose target is not here. That is fine for as long as this agent only serves in a
    /// larger team.
    dangling: Option<(String, String)>,
}

impl Roster {
    pub(super) fn gather(draft: &Draft, tools: &[ToolDefinition]) -> Result<Self> {
        let name = draft.name.as_str();
        if tools
            .iter()
            .any(|tool| tool.transfers_to.as_deref() == Some(name))
        {
            return Err(Error::Config(format!(
                "the agent {name:?} cannot hand off to itself"
            )));
        }
        let output_type = |draft: &Draft| draft.output.as_ref().map(|output| output.id);
        let mut peers = BTreeMap::new();
        for peer in draft
            .peers
            .iter()
            .flat_map(|peer| peer.roster.peers.values().chain([peer]))
        {
            let earlier = peers.insert(peer.name.clone(), peer.clone());
            if *peer.name == *name || earlier.is_some_and(|earlier| !Arc::ptr_eq(&earlier, peer)) {
                return Err(Error::Config(format!(
                    "two different agents are named {:?}: rename one",
                    peer.name
                )));
            }
            if output_type(&peer.draft) != output_type(draft) {
                return Err(Error::Config(format!(
                    "{name:?} and {:?} need one output type to hand off",
                    peer.name
                )));
            }
        }
        let members = peers
            .values()
            .map(|peer| (&*peer.name, &*peer.binding.setup.tools));
        let dangling = members.chain([(name, tools)]).find_map(|(member, tools)| {
            let mut targets = tools.iter().filter_map(|tool| tool.transfers_to.as_ref());
            let missing =
                targets.find(|target| *target != name && !peers.contains_key(target.as_str()))?;
            Some((member.to_owned(), missing.clone()))
        });
        Ok(Self { peers, dangling })
    }
}

impl Blueprint {
    /// The agent that answers first in a call: this one, or the member of its team that is `named`.
    pub(crate) fn first_agent(self: &Arc<Self>, named: Option<&str>) -> Result<Arc<Blueprint>> {
        if let Some((from, to)) = &self.roster.dangling {
            return Err(Error::Config(format!(
                "{from:?} hands off to {to:?}, which is not in this team: check the name, or \
                 start from an agent that leads to it"
            )));
        }
        let Some(name) = named else {
            return Ok(self.clone());
        };
        self.member(name).ok_or_else(|| {
            Error::Config(format!(
                "{:?} does not lead to an agent named {name:?}",
                self.name
            ))
        })
    }

    /// The agent of this name in the team that starts here.
    pub(crate) fn member(self: &Arc<Self>, name: &str) -> Option<Arc<Blueprint>> {
        if *self.name == *name {
            Some(self.clone())
        } else {
            self.roster.peers.get(name).cloned()
        }
    }
}
