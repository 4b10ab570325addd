//! From a model's name to its entry.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock};

use callspec_util::setting::tidy;

use crate::Model;
use crate::table::{FAMILIES, Family, HOSTED_WEIGHTS};

/// These serve open weights under any name, at no list price.
const LOCAL_PROVIDERS: [&str; 3] = ["ollama", "vllm", "llama.cpp"];

static REGISTERED: RwLock<BTreeMap<String, Model>> = RwLock::new(BTreeMap::new());
/// Counts the changes to [`REGISTERED`].
static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);

/// Adds a model to the table of this process. Whatever it leaves `None` comes from the built-in
/// entry for that name, if there is one. With `provider/name` it holds for one provider only.
///
/// Register a model before its first request, since an agent keeps the settings that it has sent.
pub fn register(name: &str, model: Model) {
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    registered.insert(tidy(name).to_ascii_lowercase(), model);
    REGISTRATIONS.fetch_add(1, Ordering::Release);
}

/// What is known of the model `name` at `provider`.
///
/// A dated snapshot is its model. Any other unknown name in a known family gets the rules and
/// limits of the member that it is a variant of, or else of the newest. It gets no prices, and
/// neither does a name with a reseller's prefix.
pub fn find(provider: &str, name: &str) -> Option<Model> {
    struct Found {
        provider: String,
        name: String,
        registrations: u64,
        model: Option<Model>,
    }
    thread_local! {
        // Each request asks about its model several times, so a thread keeps its last answer.
        static LAST: RefCell<Option<Found>> = const { RefCell::new(None) };
    }
    let registrations = REGISTRATIONS.load(Ordering::Acquire);
    LAST.with_borrow_mut(|last| {
        if let Some(found) = last
            && found.name == name
            && found.provider == provider
            && found.registrations == registrations
        {
            return found.model;
        }
        let model = look_up(provider, &name.to_ascii_lowercase());
        *last = Some(Found {
            provider: provider.to_owned(),
            name: name.to_owned(),
            registrations,
            model,
        });
        model
    })
}

fn look_up(provider: &str, name: &str) -> Option<Model> {
    let built_in = find_built_in(provider, name);
    let Some(registered) = find_registered(provider, name) else {
        return built_in;
    };
    let built_in = built_in.unwrap_or_default();
    Some(Model {
        context_window: registered.context_window.or(built_in.context_window),
        max_output_tokens: registered.max_output_tokens.or(built_in.max_output_tokens),
        rules: registered.rules.or(built_in.rules),
        prices: registered.prices.or(built_in.prices),
        ..registered
    })
}

fn find_built_in(provider: &str, name: &str) -> Option<Model> {
    if LOCAL_PROVIDERS.contains(&provider) {
        return None;
    }
    let is_it = |(host, known, _): &&(&str, &str, Model)| *host == provider && *known == name;
    if let Some((_, _, model)) = HOSTED_WEIGHTS.iter().find(is_it) {
        return Some(*model);
    }
    let name = name.trim_start_matches("models/");
    let (family, own_name) = FAMILIES
        .iter()
        .find_map(|family| Some((family, family.own_name(name)?)))?;
    let model = family.member(own_name)?;
    Some(if own_name == name {
        model
    } else {
        rules_and_limits(model)
    })
}

fn find_registered(provider: &str, name: &str) -> Option<Model> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);

    let at_provider = registered.get(&format!("{provider}/{name}"));
    at_provider.or(registered.get(name)).copied()
}

impl Family {
    /// The end of `name` that is a name in this family. What comes before it is a reseller's or a
    /// deployment's, as in `eu.anthropic.claude-…` or `prod-gpt-…`.
    fn own_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let name = name.rsplit_once('/').map_or(name, |(_, name)| name);
        let start = name.find(self.prefix)?;
        // A prefix of one letter is in too many words.
        (start == 0 || self.prefix.len() > 1).then(|| &name[start..])
    }

    fn member(&self, name: &str) -> Option<Model> {
        let name = if self.has_dashed_versions && name.contains('.') {
            Cow::Owned(name.replace('.', "-"))
        } else {
            Cow::Borrowed(name)
        };
        let candidates = self.members.iter().filter_map(|(known, model)| {
            let suffix = name.strip_prefix(known)?;
            let is_whole_word = suffix.is_empty() || suffix.starts_with(['-', '@', ':']);
            (is_whole_word && !is_later_version(suffix)).then_some((suffix, model))
        });
        match candidates.min_by_key(|(suffix, _)| suffix.len()) {
            Some((suffix, model)) if is_snapshot(suffix) => Some(*model),
            Some((_, model)) => Some(rules_and_limits(*model)),
            None => self.newest,
        }
    }
}

/// As the `-7` of `claude-sonnet-5-7`. Dates have more digits.
fn is_later_version(suffix: &str) -> bool {
    let word = suffix.split(['-', '@', ':']).nth(1).unwrap_or_default();
    word.len() <= 2 && word.parse::<u8>().is_ok()
}

fn is_snapshot(suffix: &str) -> bool {
    let is_of_date = |c: char| c.is_ascii_digit() || c == '-' || c == '@';
    suffix == "-latest" || suffix.chars().all(is_of_date)
}

fn rules_and_limits(model: Model) -> Model {
    Model {
        prices: None,
        retirement: None,
        ..model
    }
}
