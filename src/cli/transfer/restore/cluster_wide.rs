//! Restores what belongs to no namespace.

use std::collections::BTreeMap;

use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::cli::transfer::target::IfPresent;
use crate::protocol::{Library, Request, StoredToken};
use crate::{Client, Code, Error};

/// Returns how many it stored.
pub async fn put_libraries(
    client: &Client,
    libraries: BTreeMap<String, Library>,
    if_present: IfPresent,
) -> Result<u64, Error> {
    if libraries.is_empty() {
        return Ok(0);
    }
    match put_each(client, libraries, if_present).await {
        Err(error) if error.code == Code::Forbidden => {
            let cause = error.detail;
            say(format_args!(
                "The libraries of functions are left out: {cause}."
            ));
            Ok(0)
        }
        stored => stored,
    }
}

async fn put_each(
    client: &Client,
    libraries: BTreeMap<String, Library>,
    if_present: IfPresent,
) -> Result<u64, Error> {
    let current: BTreeMap<String, Library> = client.ask(Request::Libraries).await?;
    let mut stored = 0;
    for (name, library) in libraries {
        let is_kept = |it: &Library| if_present == IfPresent::Keep || *it == library;
        if !current.get(&name).is_some_and(is_kept) {
            let library = Some(library);
            client.call(Request::PutLibrary { name, library }).await?;
            stored += 1;
        }
    }
    Ok(stored)
}

/// Those of the backup that the cluster lacks. Fails if any of them could not be added.
pub async fn missing_tokens(
    client: &Client,
    backed_up: Option<Vec<StoredToken>>,
) -> Result<Vec<StoredToken>, Failure> {
    let Some(mut tokens) = backed_up else {
        let cause = "the backup has no tokens: it is of release 1 or of one namespace, or was made without an admin's rights";
        return Err(Failure::Other(cause.into()));
    };
    let current: Vec<StoredToken> = client.ask(Request::StoredTokens).await?;
    tokens.retain(|token| current.iter().all(|it| it.hash != token.hash));

    let mut names = tokens.iter().map(|token| &token.about.name);
    if let Some(name) = names.find(|&name| current.iter().any(|it| it.about.name == *name)) {
        return Err(Failure::Other(format!(
            "the cluster has another token named {name}, so nothing was written; revoke it first"
        )));
    }
    Ok(tokens)
}

/// Returns how many there were.
pub async fn put_tokens(client: &Client, tokens: Vec<StoredToken>) -> Result<u64, Error> {
    let count = tokens.len() as u64;
    if count > 0 {
        client.call(Request::RestoreTokens(tokens)).await?;
    }
    Ok(count)
}
