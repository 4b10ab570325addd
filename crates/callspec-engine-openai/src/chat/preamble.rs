/// The ids and names before `choices`. Servers repeat them in every event, where they are most of
/// the bytes.
#[derive(Default)]
pub(super) struct Preamble {
    known: String,
    rest: String,
}

impl Preamble {
    /// `event`, less the fields at its start if the event before had the same.
    pub(super) fn skip<'a>(&'a mut self, event: &'a str) -> &'a str {
        if !self.known.is_empty()
            && let Some(rest) = event.strip_prefix(&self.known)
        {
            self.rest.clear();
            self.rest.extend(["{", rest]);
            return &self.rest;
        }
        // Inside a string the quotes would be escaped, and with no brace before it the field is the
        // event's own.
        let end = event
            .find(r#","choices":"#)
            .filter(|&end| event[..end].rfind(['{', '[']) == Some(0));
        let preamble = end.map_or("", |end| &event[..=end]);
        preamble.clone_into(&mut self.known);
        event
    }
}
