//! The `ringkv` command.
//!
//! `serve` and `dev` run nodes. The other commands are clients of the HTTP API of the node at
//! `--url`: `ringkv put cart apples -w all` sends `PUT /v1/kv/default/cart?w=all`.
//!
//! Data goes to stdout, and messages to stderr. A command fails by returning a [`Failure`], which
//! decides the exit status.
//!
//! | Files | Job |
//! |---|---|
//! | `serve`, `dev`, `dev_node` | Running one node, or a cluster on this machine |
//! | `keys`, `large`, `collections`, `listing`, `batch`, `txn`, `watch`, `query` | The commands for data |
//! | `namespaces`, `indexes`, `tokens`, `secret`, `membership`, `status` | The commands for administration |
//! | `transfer` | Backup, restore, import and export |
//! | `bench` | The load generator |
//! | `remote`, `trust`, `request` | The HTTP client, the certificates that it trusts, and building a request about data |
//! | `output`, `key_output`, `failure` | What commands print, and how they exit |
//! | `text_file`, `signals` | Reading a user's file, and being told to stop |

mod batch;
mod bench;
mod collections;
mod dev;
mod dev_node;
mod failure;
mod indexes;
mod key_output;
mod keys;
mod large;
mod listing;
mod membership;
mod namespaces;
mod output;
mod query;
mod remote;
mod request;
mod secret;
mod serve;
mod signals;
mod status;
mod text_file;
mod tokens;
pub mod transfer;
mod trust;
mod txn;
mod watch;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use self::failure::Failure;
use self::output::say;
use self::remote::RemoteArgs;

/// A masterless, Dynamo-style key-value store.
#[derive(Parser)]
#[command(name = "ringkv", version, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 done, 1 key not found, 2 usage, 3 any other failure, 4 siblings."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine
    Dev(dev::Args),
    /// Run one node
    Serve(Box<serve::Args>),
    /// Store a value
    Put(keys::Put),
    /// Print a value, or all its siblings
    Get(keys::Get),
    /// Delete a key
    Delete(keys::Delete),
    /// Exit with 0 if a key exists, and with 1 if not
    Exists(keys::Key),
    /// Show what each replica of a key holds, without repairing it
    Locate(keys::Key),
    /// Give a value a new expiry
    Touch(keys::Touch),
    /// Add to an integer value by a conditional write, and print the sum
    Add(keys::Add),
    /// Append to a value by a conditional write, and print its length
    Append(keys::Append),
    /// Change a part of a JSON value by a merge patch, as a conditional write
    Patch(keys::Patch),
    /// Print the versions of a value that its namespace keeps, newest first
    History(keys::Key),
    /// Print keys in byte order
    Scan(listing::Scan),
    /// Print the keys whose documents meet some conditions, or their totals
    Query(Box<query::Args>),
    /// Create, list or drop the indexes that queries use
    Index(indexes::Args),
    /// Print the keys that change, in a namespace with --changes
    Watch(watch::Args),
    /// Run many gets, puts and deletes in one request
    Batch(batch::Args),
    /// Apply operations on several keys of a transactional namespace, all or nothing
    Txn(txn::Args),
    /// Work on a map. For one field, `put`, `get` and the others take --field
    Map(collections::Args<collections::Map>),
    /// Work on a set
    Set(collections::Args<collections::Set>),
    /// Work on a counter
    Counter(collections::Args<collections::Counter>),
    /// Create, change or drop a namespace
    Namespace(namespaces::Args),
    /// Create, list or revoke tokens
    Token(tokens::Args),
    /// Change the cluster secret while the cluster serves
    Secret(secret::Args),
    /// Write all data, settings, functions and tokens into one file
    Backup(transfer::Backup),
    /// Bring back from a backup what has no value now
    Restore(transfer::Restore),
    /// Store the rows of a CSV, TSV or JSON Lines file, or move in from Redis
    Import(transfer::Import),
    /// Write a namespace as JSON Lines, CSV or TSV
    Export(transfer::Export),
    /// Show the members, and what anything is waiting for
    Status(RemoteArgs),
    /// Change the members, or check that one can be stopped
    Node(membership::Args),
    /// Put a cluster under load, and measure its rate and latency
    Bench(Box<bench::Args>),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| exit_with_usage_error(&error));
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Serve(args) => serve::run(*args),
        Command::Put(args) => block_on(keys::put(args)),
        Command::Get(args) => block_on(keys::get(args)),
        Command::Delete(args) => block_on(keys::delete(args)),
        Command::Exists(args) => block_on(keys::exists(args)),
        Command::Locate(args) => block_on(keys::locate(args)),
        Command::Touch(args) => block_on(keys::touch(args)),
        Command::History(args) => block_on(listing::history(args)),
        Command::Scan(args) => block_on(listing::scan(args)),
        Command::Query(args) => block_on(query::run(*args)),
        Command::Index(args) => block_on(indexes::run(args)),
        Command::Patch(args) => block_on(keys::patch(args)),
        Command::Watch(args) => block_on(watch::run(args)),
        Command::Batch(args) => block_on(batch::run(args)),
        Command::Txn(args) => block_on(txn::run(args)),
        Command::Map(args) => block_on(collections::map(args)),
        Command::Set(args) => block_on(collections::set(args)),
        Command::Counter(args) => block_on(collections::counter(args)),
        Command::Namespace(args) => block_on(namespaces::run(args)),
        Command::Add(args) => block_on(keys::add(args)),
        Command::Append(args) => block_on(keys::append(args)),
        Command::Token(args) => block_on(tokens::run(args)),
        Command::Secret(args) => block_on(secret::run(args)),
        Command::Backup(args) => block_on(transfer::backup(args)),
        Command::Restore(args) => block_on(transfer::restore(args)),
        Command::Import(args) => block_on(transfer::import(args)),
        Command::Export(args) => block_on(transfer::export(args)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ringkv", &mut script);
            output::emit(&script).map_err(Failure::from)
        }
        Command::Status(args) => block_on(status::run(args)),
        Command::Node(args) => block_on(membership::run(args)),
        Command::Bench(args) => bench::run(*args),
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}

fn exit_with_usage_error(error: &clap::Error) -> ! {
    let _ = error.print();
    // clap names the flag even when the bad value came from its environment variable.
    if let Some(variable) = variable_with_bad_value(error) {
        say(format_args!("The value comes from {variable}."));
    }
    std::process::exit(error.exit_code())
}

/// The environment variable that holds the value which clap refused, if one does.
fn variable_with_bad_value(error: &clap::Error) -> Option<String> {
    if !matches!(
        error.kind(),
        ErrorKind::InvalidValue | ErrorKind::ValueValidation
    ) {
        return None;
    }
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let value = error.get(ContextKind::InvalidValue)?.to_string();

    // The flag reads like `--data-dir <DIR>`.
    let name: String = flag
        .chars()
        .skip(2)
        .take_while(|&c| c != ' ' && c != '[')
        .collect();
    let variable = format!("RINGKV_{}", name.to_uppercase().replace('-', "_"));
    (std::env::var(&variable).ok()? == value).then_some(variable)
}
