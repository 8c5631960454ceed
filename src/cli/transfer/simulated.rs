//! `backup` and `restore` as the simulator runs them: through its own client, and with no messages.

use std::io::{self, Write};

use super::archive::{ArchiveEntry, Reader};
use super::backup::{self, Scope};
use super::restore::{self, BackupFile, Rules};
use super::target::{Clock, IfPresent};
use crate::cli::failure::Failure;
use crate::cli::output::silence;
use crate::{Client, NamespaceSettings};

/// The file that `ringkv backup` would write.
pub async fn back_up(client: &Client) -> Result<Vec<u8>, String> {
    silence();
    let written = backup::write(client, &Scope::default(), || Ok(Vec::new())).await;
    let (file, backed_up) = written.map_err(cause)?;
    backed_up.check_is_whole().map_err(cause)?;
    Ok(file)
}

/// As `ringkv restore --namespace NAMESPACE --as NEW_NAME`.
pub async fn restore_as(
    client: &Client,
    backup: &[u8],
    namespace: &str,
    new_name: &str,
    clock: Clock,
) -> Result<(), String> {
    silence();
    let rules = Rules {
        if_present: IfPresent::Keep,
        with_tokens: false,
        given: NamespaceSettings::default(),
        clock,
    };
    let restored = async {
        let mut saved = tempfile::NamedTempFile::new()?;
        saved.write_all(backup)?;
        let file = BackupFile::open(saved.path(), Some(namespace.into()), Some(new_name.into()))?;
        restore::write(client, &file, file.check()?, &rules).await
    };
    restored.await.map(drop).map_err(cause)
}

pub fn entries_in(backup: &[u8]) -> io::Result<Vec<ArchiveEntry>> {
    let mut reader = Reader::new(backup)?;
    let mut entries = Vec::new();
    loop {
        let block = reader.next_block()?;
        if block.is_empty() {
            return Ok(entries);
        }
        entries.extend(block);
    }
}

fn cause(failure: Failure) -> String {
    format!("{failure:?}")
}
