//! `token create`, `list` and `revoke`.

use http::Method;

use super::failure::Failure;
use super::namespaces::parse_enum;
use super::output::{emit_json, emit_line, or_dash, say, table};
use super::remote::{RESPONSE_TIMEOUT, RemoteArgs};
use crate::api::http::wire::{self, Tokens};
use crate::client::Backend;
use crate::protocol::{NewToken, Permission, Request, Token};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token and print it, this once. With --namespace A,B it is for those alone, and else
    /// for all
    Create {
        name: String,
        /// read, write (which includes read) or admin
        #[arg(long, default_value = "write", value_parser = parse_enum::<Permission>)]
        access: Permission,
        /// Only for the keys that begin with this
        #[arg(long, value_name = "KEY_PREFIX")]
        prefix: Option<String>,
        /// Only for maps, and their fields that begin with this. It can be given several times
        #[arg(long = "family", value_name = "FIELD_PREFIX")]
        families: Vec<String>,
    },
    /// Print the names and rights of the tokens
    List,
    /// Revoke a token on every node
    Revoke { name: String },
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    match args.action {
        Action::Create {
            name,
            access,
            prefix,
            families,
        } => {
            let names = args.remote.namespace.iter().flat_map(|it| it.split(','));
            let namespaces = names.map(|name| name.trim().into()).collect();
            let token = Token {
                name,
                access,
                namespaces,
                prefix,
                families,
            };
            create(&token, &args.remote).await
        }
        Action::List => list(&args.remote).await,
        Action::Revoke { name } => revoke(&name, &args.remote).await,
    }
}

async fn create(token: &Token, args: &RemoteArgs) -> Result<(), Failure> {
    let remote = args.remote()?;
    let body = wire::to_json(token);
    let created: NewToken = remote
        .send_json(Method::POST, "/v1/tokens", body.into(), RESPONSE_TIMEOUT)
        .await?;

    if args.json {
        emit_json(&created)?;
    } else {
        emit_line(&created.token)?;
    }
    say(
        "It cannot be shown again. Every request now needs a token or the cluster secret, also on loopback.",
    );
    Ok(())
}

async fn list(args: &RemoteArgs) -> Result<(), Failure> {
    let remote = args.remote()?;
    let tokens: Tokens = remote
        .fetch_json(Method::GET, "/v1/tokens", RESPONSE_TIMEOUT)
        .await?;
    if args.json {
        emit_json(&tokens)?;
    } else {
        let rows = tokens.items.iter().map(row);
        emit_line(table(
            ["NAME", "ACCESS", "NAMESPACES", "PREFIX", "FAMILIES"],
            rows,
        ))?;
    }
    Ok(())
}

async fn revoke(name: &str, args: &RemoteArgs) -> Result<(), Failure> {
    let remote = args.remote()?;
    // Unlike the route for tokens, this says which are left.
    let request = Request::RevokeToken { name: name.into() };
    let left: Vec<Token> = remote.call(request).await?.try_into()?;
    if left.is_empty() {
        say(
            "warning: that was the last token. Listeners on loopback or with --allow-anonymous serve anyone again.",
        );
    }
    Ok(())
}

fn row(token: &Token) -> [String; 5] {
    let access = format!("{:?}", token.access).to_lowercase();
    let namespaces = if token.namespaces.is_empty() {
        "(all)".into()
    } else {
        token.namespaces.join(",")
    };
    let families = (!token.families.is_empty()).then(|| token.families.join(","));
    [
        token.name.clone(),
        access,
        namespaces,
        or_dash(token.prefix.as_ref()),
        or_dash(families),
    ]
}
