//! What identifies a question in the journal: its text and its data.
//!
//! Format 2 writes the data with sorted keys. Format 1 wrote them in the order in which the flow
//! had inserted them, which a later run of the flow cannot know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// What is hashed of a question.
pub(super) fn canonical(text: &str, data: &Value) -> String {
    let mut data = data.clone();
    data.sort_all_objects();
    format!("{text}{data}")
}

/// For a turn that began in format 1: what was hashed of the questions that it was waiting for, by
/// their [`canonical`] form. They keep their ids that way.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct UnsortedQuestions(BTreeMap<String, String>);

impl UnsortedQuestions {
    /// Reads them from a header in format 1.
    pub(super) fn from_header(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            waiting: Vec<Pending>,
        }
        #[derive(Deserialize)]
        struct Pending {
            need: Need,
        }
        #[derive(Deserialize)]
        struct Need {
            question: Option<Question>,
        }
        #[derive(Deserialize)]
        struct Question {
            text: String,
            data: Box<RawValue>,
        }

        let mut questions = Self::default();
        for pending in serde_json::from_str::<Header>(json)?.waiting {
            if let Some(Question { text, data }) = pending.need.question {
                let sorted = canonical(&text, &serde_json::from_str(data.get())?);
                questions.0.insert(sorted, format!("{text}{data}"));
            }
        }
        Ok(questions)
    }

    pub(super) fn original(&self, canonical: String) -> String {
        self.0.get(&canonical).cloned().unwrap_or(canonical)
    }
}
