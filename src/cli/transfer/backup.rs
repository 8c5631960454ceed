//! `ringkv backup`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::archive::{self, ArchiveEntry};
use super::destination::Destination;
use super::progress::Progress;
use super::reader;
use super::retry::majority_client;
use crate::Storage;
use crate::cli::failure::Failure;
use crate::cli::output::{emit_json, say};
use crate::cli::remote::RemoteArgs;

#[derive(clap::Args)]
#[command(
    after_help = "It holds every namespace that the token may read, or only that of --namespace."
)]
pub struct Backup {
    /// Where to write, or - for the standard output
    file: PathBuf,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn backup(Backup { file, remote }: Backup) -> Result<(), Failure> {
    if file.as_os_str() == "-" && (remote.json || io::stdout().is_terminal()) {
        let cause =
            "`backup -` needs the standard output to itself: redirect that, and leave out --json";
        return Err(Failure::Usage(cause.into()));
    }
    let client = remote.remote()?.into_client();
    let mut namespaces = client.namespaces().await?;
    namespaces.retain(|name, _| remote.namespace.as_ref().is_none_or(|only| only == name));
    if namespaces.is_empty() {
        return Err(Failure::Other(
            "there is no such namespace, or the token may not read it".into(),
        ));
    }
    let names = Vec::from_iter(namespaces.keys().cloned());

    let mut archive = archive::Writer::new(Destination::open(&file)?)?;
    let mut progress = Progress::new("Keys read:", None);
    let mut keys = 0;
    for (name, settings) in namespaces {
        // Of a memory namespace, only the settings are kept.
        let is_on_disk = settings.storage == Some(Storage::Disk);
        archive.add(ArchiveEntry::Namespace(name.clone(), settings))?;
        if is_on_disk {
            let client = majority_client(&client, &name);
            let add = |part| Ok(archive.add(ArchiveEntry::Part(part))?);
            keys += reader::read(&client, b"", &mut progress, add).await?;
        }
    }
    archive.finish()?.commit()?;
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
