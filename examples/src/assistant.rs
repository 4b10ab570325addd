//! The demo's flow: classify, research, review and refine, respond.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

const MAX_REVISIONS: usize = 1;

/// The flow's agents.
#[derive(Debug, Clone)]
pub struct Team {
    classifier: Agent<Classification>,
    researcher: Agent,
    reviewer: Agent<Review>,
    editor: Agent,
    responder: Agent,
}

#[data]
struct Classification {
    topic: Topic,
}

#[data]
#[serde(rename_all = "lowercase")]
enum Topic {
    Weather,
    Other,
}

#[data]
struct Review {
    approved: bool,
}

/// Answers one message. Only the message and the final response reach the session.
///
/// # Errors
/// If any call fails.
pub async fn respond(team: Team, message: String) -> Result<String> {
    let Classification { topic } =
        phase("Classification", team.classifier.call(&message).isolated()).await?;
    let brief = match topic {
        Topic::Other => message,
        Topic::Weather => {
            let mut notes = phase("Research", team.researcher.call(&message).stream()).await?;
            phase("Review", async {
                for _ in 0..MAX_REVISIONS {
                    let draft = format!("Question: {message}\nNotes: {notes}");
                    if team.reviewer.call(&draft).isolated().await?.approved {
                        break;
                    }
                    notes = team.editor.call(draft).stream().await?;
                }
                Ok(())
            })
            .await?;
            format!("{notes}\n\n{message}")
        }
    };
    phase("Response", team.responder.call(brief).stream())
        .persist()
        .await
}

/// Get the current weather in a city.
#[tool]
async fn get_weather(city: String) -> String {
    // Made up from the name, so that the demo needs no weather service.
    let seed: usize = city.to_lowercase().bytes().map(usize::from).sum();
    format!(
        "{} and {} degrees Celsius in {city}",
        ["sunny", "cloudy", "rainy"][seed % 3],
        8 + seed % 17
    )
}

impl Team {
    /// Builds the team from agents that `agent` starts.
    ///
    /// # Errors
    /// If the model cannot be resolved.
    pub fn new(agent: impl Fn(&str) -> AgentBuilder) -> Result<Self> {
        Ok(Self {
            classifier: agent("Classifier")
                .instructions(
                    "Classify the message. Answer in JSON.\n\
                     \"What is the weather in Rome?\" -> {\"topic\": \"weather\"}\n\
                     \"My name is Sam.\" -> {\"topic\": \"other\"}\n\
                     \"Is it raining in Oslo?\" -> {\"topic\": \"weather\"}\n\
                     \"What did I ask you?\" -> {\"topic\": \"other\"}",
                )
                .output()
                .build()?,
            researcher: agent("Researcher")
                .instructions("You are a helpful assistant.")
                .tool(get_weather().read_only())
                .build()?,
            reviewer: agent("Reviewer")
                .instructions("Approve the notes if they answer the question.")
                .output()
                .build()?,
            editor: agent("Editor")
                .instructions("Rewrite the notes as one sentence that answers the question.")
                .build()?,
            responder: agent("Responder")
                .instructions("You are a friendly assistant. Answer briefly.")
                .build()?,
        })
    }

    /// The team on a script, for a machine with no model.
    ///
    /// # Errors
    /// None in practice.
    pub fn scripted() -> Result<Self> {
        Self::new(|name| {
            let role = name.to_owned();
            agent(name).engine(ScriptedEngine::from_fn(move |sent| {
                let prompt = sent.prompt();
                let step = match (role.as_str(), sent.tool_result()) {
                    ("Classifier", _) if prompt.to_lowercase().contains("weather") => {
                        Step::text(json!({ "topic": "weather" }))
                    }
                    ("Classifier", _) => Step::text(json!({ "topic": "other" })),
                    ("Researcher", None) => {
                        let city = prompt
                            .rsplit(" in ")
                            .next()
                            .unwrap_or_default()
                            .trim_end_matches(['?', '.']);
                        Step::call("get_weather", json!({ "city": city }))
                    }
                    ("Researcher", Some(weather)) => Step::text(format!("It is {weather}.")),
                    ("Reviewer", _) => Step::text(json!({ "approved": true })),
                    _ => Step::text(
                        match (prompt.split_once("\n\n"), sent.history.iter().rev().nth(2)) {
                            (Some((notes, _)), _) => notes.to_owned(),
                            (None, Some(earlier)) => {
                                format!(
                                    "A script cannot answer that. Before, you said: {}",
                                    earlier.text()
                                )
                            }
                            (None, None) => {
                                "A script cannot answer that. Ask it about the weather in a city."
                                    .to_owned()
                            }
                        },
                    ),
                };
                step.paced(std::time::Duration::from_millis(30))
            }))
        })
    }
}
