//! A `<think>` block at the start of the content, which is how a server with no parser for it
//! passes on a model's reasoning. Either tag may arrive in pieces.

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

#[derive(Default)]
pub(super) struct LeadingThought {
    stage: Stage,
    /// Content that may be the start of a tag.
    held: String,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Undecided,
    Thinking,
    /// In the blank space between the block and the answer.
    Pausing,
    Answering,
}

impl LeadingThought {
    /// Adds more `content` to `reasoning` or `answer`, as far as it is known which it is.
    pub(super) fn split(&mut self, content: &str, reasoning: &mut String, answer: &mut String) {
        let opens_answer =
            || content.starts_with(|first: char| first != '<' && !first.is_whitespace());
        if self.stage == Stage::Undecided && self.held.is_empty() && opens_answer() {
            self.stage = Stage::Answering;
        }
        if self.stage == Stage::Answering {
            return answer.push_str(content);
        }
        self.held.push_str(content);
        if self.stage == Stage::Undecided {
            // Looking only when there is more than blank space keeps a run of that linear.
            if content.trim().is_empty() {
                return;
            }
            let start = self.held.trim_start();
            if let Some(rest) = start.strip_prefix(OPEN) {
                self.held = rest.to_owned();
                self.stage = Stage::Thinking;
            } else if !OPEN.starts_with(start) {
                self.stage = Stage::Answering;
            }
        }
        if self.stage == Stage::Thinking {
            self.think(reasoning);
        }
        if self.stage == Stage::Pausing {
            self.held = self.held.trim_start().to_owned();
            if !self.held.is_empty() {
                self.stage = Stage::Answering;
            }
        }
        if self.stage == Stage::Answering {
            answer.push_str(&std::mem::take(&mut self.held));
        }
    }

    fn think(&mut self, reasoning: &mut String) {
        if let Some((thought, rest)) = self.held.split_once(CLOSE) {
            reasoning.push_str(thought);
            self.held = rest.to_owned();
            self.stage = Stage::Pausing;
        } else {
            let tag_start = self
                .held
                .rfind('<')
                .filter(|&at| CLOSE.starts_with(&self.held[at..]));
            reasoning.extend(self.held.drain(..tag_start.unwrap_or(self.held.len())));
        }
    }

    /// Adds what was held back, since no more content comes.
    pub(super) fn finish(&self, reasoning: &mut String, answer: &mut String) {
        match self.stage {
            Stage::Thinking => reasoning.push_str(&self.held),
            _ => answer.push_str(&self.held),
        }
    }
}
