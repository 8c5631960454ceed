//! `backup` and `restore`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;

use super::archive::{self, Chapter};
use super::writer::Writer;
use super::{Progress, careful, draft_of, publish, reader};
use crate::cli::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;
use crate::{Client, Error, NamespaceSettings, Quorum, Selection, Storage, Ttl};

#[derive(clap::Args)]
#[command(
    after_help = "It holds every namespace that the token may read, or only that of --namespace."
)]
pub struct Backup {
    file: PathBuf,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Args)]
#[command(after_help = "With --namespace, only that one is restored.")]
pub struct Restore {
    file: PathBuf,

    /// Also put the backup's content in place of what its keys hold now
    #[arg(long)]
    overwrite: bool,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn backup(Backup { file, remote }: Backup) -> Result<(), Failure> {
    let client = remote.remote()?.into_client();
    let mut namespaces = client.namespaces().await?;
    namespaces.retain(|name, _| remote.namespace.as_ref().is_none_or(|only| only == name));
    if namespaces.is_empty() {
        return Err(Failure::Other(
            "there is no such namespace, or the token may not read it".into(),
        ));
    }
    let (mut archive, mut progress) = (
        archive::Writer::new(draft_of(&file)?)?,
        Progress::new("Keys read:", None),
    );
    let (names, mut keys) = (Vec::from_iter(namespaces.keys().cloned()), 0);
    for (name, settings) in namespaces {
        archive.add(Chapter::Namespace(name.clone(), settings.clone()))?;
        if settings.storage == Some(Storage::Disk) {
            keys += reader::read(&careful(&client, &name), b"", &mut progress, |part| {
                Ok(archive.add(Chapter::Part(part))?)
            })
            .await?;
        }
    }
    publish(archive.finish()?, &file)?;
    drop(progress);
    say(format_args!(
        "Backed up {keys} keys of {} to {}.",
        names.join(", "),
        file.display()
    ));
    if remote.json {
        emit_json(&serde_json::json!({ "keys": keys, "namespaces": names }))?;
    }
    Ok(())
}

pub async fn restore(
    Restore {
        file,
        overwrite,
        remote,
    }: Restore,
) -> Result<(), Failure> {
    let unreadable =
        |cause: io::Error| Failure::Other(format!("cannot restore {}: {cause}", file.display()));
    let chapters = || {
        let mut archive = File::open(&file)
            .and_then(|file| archive::Reader::new(BufReader::new(file)))
            .map_err(unreadable)?;
        let blocks = std::iter::from_fn(move || {
            Some(archive.next_block().map_err(unreadable))
                .filter(|block| !block.as_ref().is_ok_and(Vec::is_empty))
        });
        Ok::<_, Failure>(blocks)
    };
    let is_wanted = |name: &str| remote.namespace.as_ref().is_none_or(|only| only == name);

    let (mut namespaces, mut total, mut progress) =
        (Vec::new(), 0, Progress::new("Keys checked:", None));
    for block in chapters()? {
        for chapter in block? {
            match chapter {
                Chapter::Namespace(name, settings) => namespaces.push((name, settings)),
                Chapter::Part(_) => {
                    total += u64::from(namespaces.last().is_some_and(|(name, _)| is_wanted(name)))
                }
            }
            progress.advance(1);
        }
    }
    drop(progress);
    if !namespaces.iter().any(|(name, _)| is_wanted(name)) {
        return Err(Failure::Other("the backup has no such namespace".into()));
    }
    let client = remote.remote()?.into_client();
    for (name, settings) in namespaces.into_iter().filter(|(name, _)| is_wanted(name)) {
        restore_settings(&client, &name, settings, overwrite).await?;
    }

    let (mut writer, mut counts, mut progress) = (
        None::<Writer>,
        (0, 0),
        Progress::new("Restoring", Some(total)),
    );
    let mut finish = async |writer: Option<Writer>| {
        let Some(mut writer) = writer else {
            return Ok(());
        };
        writer
            .flush()
            .await
            .map(|()| counts = (counts.0 + writer.written, counts.1 + writer.skipped))
    };
    for block in chapters()? {
        for chapter in block? {
            match (chapter, &mut writer) {
                (Chapter::Namespace(name, _), _) => {
                    let next = is_wanted(&name).then(|| {
                        Writer::new(careful(&client, &name), overwrite, Some(Ttl::Forever))
                    });
                    finish(std::mem::replace(&mut writer, next)).await?;
                }
                (Chapter::Part(part), Some(writer)) => {
                    writer.add(part).await.map(|()| progress.advance(1))?
                }
                (Chapter::Part(_), None) => {}
            }
        }
    }
    finish(writer).await?;
    drop(progress);
    let (written, skipped) = counts;
    say(format_args!(
        "Restored {written} keys, and left {skipped} that are there already or have expired."
    ));
    if remote.json {
        emit_json(&serde_json::json!({ "written": written, "skipped": skipped }))?;
    }
    Ok(())
}

/// A namespace that is in use keeps its own, unless they are to be overwritten.
async fn restore_settings(
    client: &Client,
    name: &str,
    mut settings: NamespaceSettings,
    overwrite: bool,
) -> Result<(), Error> {
    if let Some(current) = client.namespaces().await?.remove(name) {
        let first = Selection {
            limit: Some(1),
            ..Selection::default()
        };
        let is_used = async || {
            Ok::<_, Error>(
                current.storage != Some(Storage::Disk)
                    || careful(client, name).scan(&first).await? != Default::default(),
            )
        };
        let fits = |quorum: &Quorum| Some(quorum.of(0)) <= current.n.map(usize::from);
        (settings.n, settings.r, settings.w) =
            (current.n, settings.r.filter(fits), settings.w.filter(fits));
        if settings == current || !overwrite && is_used().await? {
            return Ok(());
        }
    }
    client.put_namespace(name, settings).await.map(drop)
}
