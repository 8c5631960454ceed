//! `token create`, `list` and `revoke`.

use bytes::Bytes;
use http::Method;

use super::Failure;
use super::namespaces::word;
use super::output::{emit_json, emit_line, say, table};
use super::remote::{PATIENCE, RemoteArgs, escape};
use crate::api::http::wire::{self, Tokens};
use crate::protocol::{NewToken, Permission, Token};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token and print it, this once. With --namespace A,B it is for those alone, and else for all
    Create {
        name: String,
        /// read, write (which includes read) or admin
        #[arg(long, default_value = "write", value_parser = word::<Permission>)]
        access: Permission,
    },
    /// Print the names and rights of the tokens
    List,
    /// Revoke a token on every node
    Revoke { name: String },
}

pub(super) async fn run(
    Args {
        action,
        remote: args,
    }: Args,
) -> Result<(), Failure> {
    let remote = args.remote()?;
    match action {
        Action::Create { name, access } => {
            let namespaces = args
                .namespace
                .iter()
                .flat_map(|names| names.split(','))
                .map(|name| name.trim().into())
                .collect();
            let body = wire::to_json(&Token {
                name,
                access,
                namespaces,
            })
            .into();
            let new: NewToken = remote
                .tell(Method::POST, "/v1/tokens", body, PATIENCE)
                .await?;
            if args.json {
                emit_json(&new)
            } else {
                emit_line(&new.token)
            }?;
            say(
                "It cannot be shown again. Every request now needs a token or the cluster secret, also on loopback.",
            );
        }
        Action::List => {
            let tokens: Tokens = remote.ask(Method::GET, "/v1/tokens", PATIENCE).await?;
            let row = |Token {
                           name,
                           access,
                           namespaces,
                       }: &Token| {
                [
                    name.clone(),
                    format!("{access:?}").to_lowercase(),
                    if namespaces.is_empty() {
                        "(all)".into()
                    } else {
                        namespaces.join(",")
                    },
                ]
            };
            if args.json {
                emit_json(&tokens)
            } else {
                emit_line(table(
                    ["NAME", "ACCESS", "NAMESPACES"],
                    tokens.items.iter().map(row),
                ))
            }?;
        }
        Action::Revoke { name } => {
            remote
                .tell(
                    Method::DELETE,
                    &format!("/v1/tokens/{}", escape(&name)),
                    Bytes::new(),
                    PATIENCE,
                )
                .await?
        }
    }
    Ok(())
}
