//! Whether a request ended as its line's `->` says.
//!
//! An outcome is described by all the words that a script may use for it: a refused write is
//! `error`, `not_applied` and its error code at once. One match among them is enough.

use ringkv::{Applied, Error};

use super::clients::Answer;
use crate::history::Outcome;
use crate::script::ExpectedOutcome;
use crate::violation::{Verdict, unmet};
use crate::world::Unanswered;

impl ExpectedOutcome {
    /// For a change of the cluster config.
    pub(super) fn check_answer(&self, answer: &Answer) -> Verdict {
        match answer {
            Ok(Ok(_)) => self.check(&["ok".into()], "it went ahead"),
            Ok(Err(error)) => self.check(&error_words(error), &error.detail),
            Err(why) => self.check(
                &outcome_words(&Outcome::Unanswered(*why)),
                "there was no answer",
            ),
        }
    }

    /// Checks an outcome's words. `description` says what happened, for the failure's message.
    pub(super) fn check(&self, words: &[String], description: &str) -> Verdict {
        let Self::OneOf(choices) = self else {
            return Ok(());
        };
        if choices
            .iter()
            .any(|choice| choice == "any" || words.contains(choice))
        {
            return Ok(());
        }
        Err(unmet(format!(
            "wanted {}, but: {description}",
            choices.join(" or ")
        )))
    }

    /// Checks a request that could not be sent, as there was no node to send it to.
    pub(super) fn check_unsent(&self) -> Verdict {
        let outcome = Outcome::Unanswered(Unanswered::NotRunning);
        self.check(&outcome_words(&outcome), "there is no node to ask")
    }

    pub(super) fn is_background(&self) -> bool {
        matches!(self, Self::Background)
    }
}

/// The words for an outcome, apart from what it read.
pub fn outcome_words(outcome: &Outcome) -> Vec<String> {
    match outcome {
        Outcome::Read { .. } | Outcome::Written { .. } => vec!["ok".into()],
        Outcome::Failed(error) => error_words(error),
        Outcome::Unanswered(Unanswered::NotRunning) => vec!["error".into(), "not_applied".into()],
        Outcome::Unanswered(_) | Outcome::Pending => vec!["error".into(), "unknown".into()],
    }
}

/// The words for a failure.
pub fn error_words(error: &Error) -> Vec<String> {
    let code = serde_json::to_string(&error.code).unwrap_or_default();
    let applied = if error.applied == Applied::No {
        "not_applied"
    } else {
        "unknown"
    };
    ["error", applied, code.trim_matches('"')]
        .map(String::from)
        .into()
}
