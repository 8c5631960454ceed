//! `XGROUP`, which makes and removes groups and consumers.

use super::group::{Group, Progress, check_name};
use super::id::Id;
use super::stream::Stream;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    let has_right_count = match &subcommand[..] {
        "CREATE" | "SETID" => args.len() >= 3,
        "DESTROY" => args.len() == 2,
        "CREATECONSUMER" | "DELCONSUMER" => args.len() == 3,
        other => return Err(Fault::unknown_subcommand("XGROUP", other)),
    };
    if !has_right_count {
        return Err(Fault::arity(&format!(
            "xgroup|{}",
            subcommand.to_lowercase()
        )));
    }
    let (key, name) = (args.bytes()?, args.bytes()?);
    let word = args.optional().unwrap_or_default();
    let (mut makes_stream, mut entries_read) = (false, None);
    while let Some(option) = args.option() {
        match (&option[..], args.len()) {
            ("MKSTREAM", _) if subcommand == "CREATE" => makes_stream = true,
            ("ENTRIESREAD", 1..) => match args.integer()? {
                ..-1 => return Err(Fault::new("value for ENTRIESREAD must be positive or -1")),
                count => entries_read = Some(count).filter(|&count| count >= 0),
            },
            _ => return Err(Fault::unknown_subcommand("XGROUP", &subcommand)),
        }
    }

    let stream = &Stream::open(session, key).await?;
    if !stream.exists && !makes_stream {
        return Err(Fault::new(
            "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
             option to create an empty stream automatically.",
        ));
    }
    let end = (word == "$").then_some(Ok(stream.summary.last_id));
    let progress = |last_id| Progress {
        last_id,
        entries_read,
    };
    match &subcommand[..] {
        "CREATE" => {
            check_name(&name)?;
            let progress = progress(end.unwrap_or_else(|| Id::parse(&word))?);
            if Group::find(stream, &name).await?.is_some() {
                return Err(Fault("BUSYGROUP Consumer Group name already exists".into()));
            }
            let group = Group {
                stream,
                name,
                progress,
            };
            stream
                .write(vec![stream.summary_pair(), group.progress_pair()])
                .await?;
            Ok(OK)
        }
        "SETID" => {
            let mut group = Group::open_existing(stream, &name).await?;
            group.progress = progress(end.unwrap_or_else(|| Id::parse_or_extreme(&word, 0))?);
            stream.write(vec![group.progress_pair()]).await?;
            Ok(OK)
        }
        "DESTROY" => match Group::find(stream, &name).await? {
            Some(group) => group.destroy().await.map(|()| true.into()),
            None => Ok(false.into()),
        },
        _ => {
            let group = Group::open_existing(stream, &name).await?;
            match (&subcommand[..], group.consumer(&word).await?) {
                ("CREATECONSUMER", None) => {
                    stream
                        .write(Vec::from_iter(group.note_visit(&word, false).await?))
                        .await?;
                    Ok(true.into())
                }
                ("DELCONSUMER", Some(_)) => Ok(group.delete_consumer(&word).await?.into()),
                _ => Ok(Reply::Integer(0)),
            }
        }
    }
}
