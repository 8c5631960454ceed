//! `secret rotate`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use super::failure::Failure;
use super::output::{emit_json, say};
use super::remote::RemoteArgs;
use super::text_file::open_text;
use crate::protocol::{Request, Rotated, Rotation};
use crate::quic::Secret;

const MAX_FILE: u64 = 64 << 10;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give every member a new secret, and have it refuse the old one
    Rotate {
        /// A file that holds the new secret, or - for the standard input
        #[arg(long, value_name = "FILE")]
        new_secret_file: PathBuf,
        /// For how long QUIC clients may go on trusting only the old ca.pem
        #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
        grace: Duration,
    },
}

pub(super) async fn run(Args { action, remote }: Args) -> Result<(), Failure> {
    let Action::Rotate {
        new_secret_file,
        grace,
    } = action;
    let invalid = |cause: String| Failure::Usage(format!("{}: {cause}", new_secret_file.display()));
    let file = open_text(Some(&new_secret_file))?.take(MAX_FILE);
    let text = io::read_to_string(file).map_err(|it| invalid(it.to_string()))?;
    if text.len() as u64 == MAX_FILE {
        return Err(invalid("it is too large to be a secret".into()));
    }
    let secret = Secret::new(&text).map_err(|it| invalid(it.to_string()))?;

    let secret = secret.expose().to_owned();
    let request = Request::RotateSecret(Box::new(Rotation { secret, grace }));
    let rotated: Rotated = remote.remote()?.into_client().ask(request).await?;
    say("The secret is rotated. Put the new one where the nodes are started from.");
    if !grace.is_zero() {
        let grace = humantime::format_duration(grace);
        say(format_args!(
            "Within {grace}, give QUIC clients the ca.pem that is now in each data directory."
        ));
    }
    for name in &rotated.missed {
        say(format_args!(
            "warning: {name} is down, and is cut off until it has the new secret. Delete the file `secret` in its data \
             directory, start it with the new one, and run this again."
        ));
    }
    if remote.json {
        emit_json(&rotated)?;
    }
    Ok(())
}
