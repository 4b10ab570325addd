//! Getting a person's word on an operation: an approval, an answer, or what became of a run that
//! was interrupted.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use callspec_core::turn::{Clearance, FitCheck, Work, report_decision};
use callspec_core::{Error, Need, Pending, Result, Usage};
use callspec_util::lock;
use serde_json::{Map, Value};

use super::effect::{Plan, PlannedEffect};
use super::{Input, JournalOperation, Position, StoredOutput, identify, question};
use crate::decision::{Choice, Decision};

/// The annotation that marks a start.
pub(super) const START: &str = "start";

/// A tool or step that may run.
pub(super) struct Cleared {
    /// Where its approval is noted, if it needed one.
    pub(super) approval: Option<Arc<Position>>,
    /// Where its start is to be marked. `None` if it is repeatable.
    pub(super) start_mark: Option<Arc<Position>>,
    /// `None` if it is no effect, or its result is in the journal.
    pub(super) effect: Option<Box<PlannedEffect>>,
}

impl JournalOperation {
    /// Gets a tool call or step its approval, and the person's word on any interrupted run of it.
    pub(crate) async fn clear(&self, work: Work<'_>) -> Clearance {
        self.position.set_input(Input::Text(work.input.to_owned()));
        self.position
            .may_act
            .store(work.is_effect || !work.is_repeatable, SeqCst);
        let is_recorded = self.is_recorded();
        let mut cleared = Cleared {
            approval: None,
            start_mark: None,
            effect: (work.is_effect && !is_recorded).then(|| Box::new(self.plan_effect(&work))),
        };
        let may_ask = work.needs_approval
            || self.journal.is_resumable
            || cleared
                .effect
                .as_ref()
                .is_some_and(|effect| effect.plan == Plan::AskFirst);

        let mut clearance = Clearance::Granted;
        if may_ask {
            clearance = Box::pin(self.ask_person(&work, &mut cleared)).await;
        } else if !work.is_repeatable {
            cleared.start_mark = Some(self.position.annotation(START));
        }
        self.cleared.get_or_init(|| cleared);
        clearance
    }

    /// What was asked once is replayed, even if the work would no longer ask.
    async fn ask_person(&self, work: &Work<'_>, cleared: &mut Cleared) -> Clearance {
        let name = self.position.name();
        let would_run =
            !self.is_recorded() && !cleared.effect.as_ref().is_some_and(|it| it.has_result());
        let call_id = work.tool.map(|tool| tool.call.id.as_str());
        let mut new_arguments = None;

        if let Some(approval) = self.begin_question("approval", work.needs_approval && would_run) {
            let check = |choice: &Choice| check_new_arguments(choice, work);
            let need = Need::approval(name, work.input);
            match approval.wait(need, call_id, check).await {
                Choice::Reject(reason) => return Clearance::Rejected(reason),
                Choice::ApproveWith(arguments) => new_arguments = Some(arguments),
                _ => {}
            }
            cleared.approval = Some(approval.position.clone());
        }
        let mut granted = Clearance::Granted;
        if let (Some(arguments), Some(tool)) = (&new_arguments, work.tool) {
            let for_model = apply_edits(work.input, arguments, &tool.call.arguments);
            if let Some(effect) = &mut cleared.effect {
                effect.change_arguments(arguments, &for_model);
            }
            granted = Clearance::GrantedWith {
                arguments: arguments.clone(),
                for_model,
            };
        }

        let key = match &cleared.effect {
            Some(effect) => effect.record.key.clone(),
            None => self.journal.place_of(&self.position),
        };
        let need = Need::interrupted(name, new_arguments.as_deref().unwrap_or(work.input), key);
        let ask_about_run = async |kind, is_needed| match self.begin_question(kind, is_needed) {
            Some(question) => {
                question
                    .wait(need.clone(), call_id, answers_fit(work.fits))
                    .await
            }
            None => Choice::Approve,
        };

        let is_in_doubt = cleared
            .effect
            .as_ref()
            .is_some_and(|it| it.plan == Plan::AskFirst);
        let mut choice = ask_about_run("earlier turn", is_in_doubt).await;
        // Each earlier run of this turn that started it has left a mark.
        while choice == Choice::Approve {
            let mark = self.position.annotation(START);
            if !self.journal.has_entry(&mark) {
                cleared.start_mark = (!work.is_repeatable).then_some(mark);
                return granted;
            }
            choice = ask_about_run("interruption", would_run && !work.is_repeatable).await;
        }
        match (choice, &cleared.effect) {
            (Choice::Reject(reason), effect) => {
                if let Some(effect) = effect {
                    lock(&self.journal.effects).offer_again(&effect.record.key);
                }
                Clearance::LeftInDoubt(reason)
            }
            (Choice::Answer(answer), Some(effect)) => {
                self.note_answer(effect, &answer);
                Clearance::Answered(answer)
            }
            (choice, _) => choice.into(),
        }
    }

    /// The next question of this kind on the operation, if it is needed or has been answered.
    fn begin_question(&self, kind: &'static str, is_needed: bool) -> Option<JournalOperation> {
        let question = self.journal.begin(self.position.annotation(kind));
        let is_answered = || question.is_recorded() || question.decision().is_some();
        (is_needed || is_answered()).then_some(question)
    }

    pub(crate) async fn ask(&self, question: Need, fits: FitCheck) -> Clearance {
        if let Need::Question { text, data, .. } = &question {
            let mut asked = question::canonical(text, data);
            if let Some(unsorted) = &self.journal.unsorted_questions {
                // Of one that is answered, only the hash is left.
                if let Some(answered) = self.journal.recorded.get(self.position.key()) {
                    self.position.set_fingerprint(&answered.fingerprint);
                }
                asked = unsorted.original(asked);
            }
            self.position.set_input(Input::Text(asked));
        }
        self.wait(question, None, answers_fit(fits)).await.into()
    }

    /// What the person has decided here. If nothing yet, this never returns, and the turn pauses.
    async fn wait(
        &self,
        need: Need,
        call_id: Option<&str>,
        check: impl Fn(&Choice) -> Result<()>,
    ) -> Choice {
        if let Some(entry) = self.recall().await {
            return match &entry.output {
                StoredOutput::Decided(choice) => choice.clone(),
                _ => self.diverge("was no question before").await,
            };
        }
        let mut asked = Pending::new(self.id(), need);
        asked.call_id = call_id.map(str::to_owned);
        if let Some(decision) = self.decision() {
            if let Err(misfit) = check(&decision.choice) {
                return self.halt(misfit).await;
            }
            let record = decision.to_record(asked);
            let change = crate::decision::put(&record, self.journal.info.id);
            self.let_siblings_begin().await;
            self.journal.note(
                &self.position,
                StoredOutput::Decided(decision.choice.clone()),
                Usage::default(),
            );
            lock(&self.journal.state).other_changes.push(change);
            self.write_or_halt().await;
            report_decision(record);
            return decision.choice.clone();
        }
        if let Some((work, _)) = self.position.bodies().find(|(_, body)| !body.is_repeatable) {
            let refusal = Error::Config(format!(
                "{work} cannot pause, since resuming would start it again: make it \
                 `.repeatable()`, with its side effects in `step`s"
            ));
            return self.halt(refusal).await;
        }
        let _waiting = WaitGuard::new(self, asked);
        pending().await
    }

    /// The id by which a decision names it.
    fn id(&self) -> String {
        identify(
            self.journal.nonce,
            self.position.key(),
            self.position.fingerprint(),
        )
    }

    /// The decision on it that this run was given.
    fn decision(&self) -> Option<&Decision> {
        if self.journal.decisions.is_empty() {
            return None;
        }
        let id = self.id();
        self.journal
            .decisions
            .iter()
            .find(|decision| decision.id == id)
    }
}

/// Makes to the model's own arguments the edits that turn `shown` into `approved`. What a layer has
/// added, such as a token, thus stays out of the history.
fn apply_edits(shown: &str, approved: &str, models_own: &str) -> String {
    fn apply(shown: &Value, approved: &Value, own: &mut Value) {
        let (Value::Object(shown), Value::Object(approved)) = (shown, approved) else {
            return own.clone_from(approved);
        };
        if !own.is_object() {
            *own = Value::Object(Map::new());
        }
        for (key, value) in approved {
            if shown.get(key) != Some(value) {
                apply(shown.get(key).unwrap_or(&Value::Null), value, &mut own[key]);
            }
        }
        if let Value::Object(own) = own {
            own.retain(|key, _| approved.contains_key(key) || !shown.contains_key(key));
        }
    }
    let parse = |json| serde_json::from_str::<Value>(json).unwrap_or_default();
    let mut own = parse(models_own);
    apply(&parse(shown), &parse(approved), &mut own);
    own.to_string()
}

fn check_new_arguments(choice: &Choice, work: &Work<'_>) -> Result<()> {
    let Choice::ApproveWith(arguments) = choice else {
        return Ok(());
    };
    let Some(tool) = work.tool else {
        return Err(Error::BadDecision(
            "the input of a step cannot be changed".into(),
        ));
    };
    (tool.check_arguments)(arguments).map_err(|mistake| {
        Error::BadDecision(format!("the arguments do not fit the tool: {mistake}"))
    })
}

fn answers_fit(fits: FitCheck) -> impl Fn(&Choice) -> Result<()> {
    move |choice| match choice {
        Choice::Answer(answer) => fits(answer),
        _ => Ok(()),
    }
}

/// Lists an operation as waiting for a person, until the flow drops it.
struct WaitGuard<'a> {
    operation: &'a JournalOperation,
    id: String,
}

impl<'a> WaitGuard<'a> {
    fn new(operation: &'a JournalOperation, asked: Pending) -> Self {
        let id = asked.id.clone();
        for position in operation.position.held_up() {
            position.waiters.fetch_add(1, SeqCst);
        }
        lock(&operation.journal.state).waiting.push(asked);
        Self { operation, id }
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        for position in self.operation.position.held_up() {
            position.waiters.fetch_sub(1, SeqCst);
        }
        lock(&self.operation.journal.state)
            .waiting
            .retain(|pending| pending.id != self.id);
    }
}

impl From<Choice> for Clearance {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Approve | Choice::ApproveWith(_) => Clearance::Granted,
            Choice::Reject(reason) => Clearance::Rejected(reason),
            Choice::Answer(answer) => Clearance::Answered(answer),
        }
    }
}
