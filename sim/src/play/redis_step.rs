//! The Redis commands that a script spells out. Only their line's `->` judges them.

use ringkv::Applied;

use super::outcome::outcome_words;
use super::player::Player;
use crate::history::Outcome;
use crate::redis::{self, Exchange, Reply};
use crate::script::{ExpectedOutcome, Pipeline};
use crate::violation::{Verdict, unmet};
use crate::world::Unanswered;

impl Player {
    pub(super) async fn send_pipeline(&mut self, pipeline: &Pipeline) -> Verdict {
        let via = match &pipeline.via {
            Some(name) => self.resolve(name),
            None => self.any_node(),
        };
        let cluster = self.cluster.clone();
        let commands = pipeline.commands.clone();
        let send = async move {
            match via {
                Some(via) => redis::exchange(&cluster, via, &commands).await,
                None => vec![Err(Unanswered::NotRunning); commands.len()],
            }
        };

        let choices = match &pipeline.expected {
            Some(ExpectedOutcome::Background) => {
                self.background.spawn(async move { _ = send.await });
                return Ok(());
            }
            Some(ExpectedOutcome::OneOf(choices)) => choices.clone(),
            None => vec![vec!["ok"; pipeline.commands.len()].join("; ")],
        };
        let exchange = send.await;
        let replies = Vec::from_iter(exchange.iter().map(describe)).join("; ");
        tracing::debug!("redis: {replies}");
        if choices.iter().any(|choice| fits(choice, &exchange)) {
            return Ok(());
        }
        let wanted = choices.join(" or ");
        Err(unmet(format!("wanted {wanted}, but got {replies}")))
    }
}

/// Whether the last replies are those that `choice` lists.
fn fits(choice: &str, exchange: &Exchange) -> bool {
    let mut replies = exchange.iter().rev();
    choice.rsplit(';').map(str::trim).all(|wanted| {
        let is_wanted = |reply| wanted == "any" || words(reply).iter().any(|word| word == wanted);
        replies.next().is_some_and(is_wanted)
    })
}

/// All the words that a script may use for a reply.
fn words(reply: &Result<Reply, Unanswered>) -> Vec<String> {
    let reply = match reply {
        Ok(reply) => reply,
        Err(why) => return outcome_words(&Outcome::Unanswered(*why)),
    };
    let class: &[&str] = match reply.applied() {
        None => &["ok"],
        Some(Applied::No) => &["error", "not_applied"],
        Some(Applied::Unknown) => &["error", "unknown"],
    };
    let words = class.iter().copied().chain(reply.error_kind());
    words.map(String::from).chain([reply.to_string()]).collect()
}

fn describe(reply: &Result<Reply, Unanswered>) -> String {
    match reply {
        Ok(reply) => reply.to_string(),
        Err(why) => format!("no reply ({why:?})"),
    }
}
