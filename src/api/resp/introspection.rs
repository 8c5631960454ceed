//! `COMMAND`, which describes the command table to a client.

use super::table::{COMMANDS, Command};
use super::wire::{Args, Fault, Outcome, Reply};

pub fn command(mut args: Args) -> Outcome {
    match (args.option().as_deref(), args.len()) {
        (None | Some("INFO"), 0) => Ok(Reply::array(COMMANDS.values().map(describe))),
        (Some("INFO"), ..1000) => {
            let named = args
                .iter()
                .map(|name| COMMANDS.get(&name.to_ascii_lowercase()[..]));
            Ok(Reply::array(named.map(|command| command.map(describe))))
        }
        (Some("COUNT"), 0) => Ok(COMMANDS.len().into()),
        (Some("LIST"), 0) => Ok(Reply::array(COMMANDS.values().map(|command| command.name))),
        (other, _) => Err(Fault::unknown_subcommand(
            "COMMAND",
            other.unwrap_or_default(),
        )),
    }
}

fn describe(command: &Command) -> Reply {
    let flag = if command.writes() {
        "write"
    } else {
        "readonly"
    };
    let mut fields = vec![
        command.name.into(),
        command.arity.into(),
        Reply::Set(vec![Reply::Status(flag.into())]),
    ];
    // The first key's position, the last key's, and the step between keys.
    fields.extend(std::iter::repeat_n(Reply::from(command.has_one_key()), 3));
    // ACL categories, tips, key specifications and subcommands.
    fields.extend(std::iter::repeat_n(Reply::Set(Vec::new()), 4));
    Reply::Array(fields)
}
