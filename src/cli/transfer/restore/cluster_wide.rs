//! Restores what belongs to no namespace.

use std::collections::BTreeMap;

use crate::cli::failure::Failure;
use crate::cli::output::say;
use crate::cli::transfer::target::IfPresent;
use crate::protocol::{Library, Request, StoredToken};
use crate::{Client, Code, Error};

type Libraries = BTreeMap<String, Library>;

/// Those of the backup that are to be stored. Fails if one has a function that another library has.
pub async fn missing_libraries(
    client: &Client,
    mut libraries: Libraries,
    if_present: IfPresent,
) -> Result<Libraries, Failure> {
    if libraries.is_empty() {
        return Ok(libraries);
    }
    let current: Libraries =
        unless_forbidden(client.ask(Request::Libraries).await)?.unwrap_or(libraries.clone());
    libraries.retain(|name, library| {
        current
            .get(name)
            .is_none_or(|it| if_present == IfPresent::Overwrite && it != library)
    });

    for (name, library) in &libraries {
        let shares_function = |other: &Library| {
            other
                .functions
                .iter()
                .any(|it| library.functions.contains(it))
        };
        if let Some((other, _)) = current
            .iter()
            .find(|(other, it)| *other != name && shares_function(it))
        {
            return Err(Failure::Other(format!(
                "the backup's library {name} has a function that the cluster's {other} has too, so nothing was written; delete that one first"
            )));
        }
    }
    Ok(libraries)
}

/// Returns how many it stored.
pub async fn put_libraries(client: &Client, libraries: Libraries) -> Result<u64, Error> {
    let count = libraries.len() as u64;
    for (name, library) in libraries {
        let library = Some(library);
        if unless_forbidden(client.call(Request::PutLibrary { name, library }).await)?.is_none() {
            return Ok(0);
        }
    }
    Ok(count)
}

/// A token that may only write data can still restore that.
fn unless_forbidden<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code == Code::Forbidden => {
            say(format_args!(
                "The libraries of functions are left out: {}.",
                error.detail
            ));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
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
