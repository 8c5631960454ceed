//! Creates the namespace that is restored into, or settles which settings it keeps.

use crate::cli::output::say;
use crate::cli::transfer::retry::majority_client;
use crate::cli::transfer::target::IfPresent;
use crate::{Client, Error, NamespaceSettings, Page, Quorum, Selection, Storage};

pub struct Wanted<'a> {
    pub backed_up: NamespaceSettings,
    /// The operator's flags, which always count.
    pub given: &'a NamespaceSettings,
    /// Whether a namespace that exists never takes the backup's settings.
    pub keeps_own: bool,
    pub if_present: IfPresent,
}

impl Wanted<'_> {
    pub async fn apply(self, client: &Client, name: &str) -> Result<(), Error> {
        let current = client.namespaces().await?.remove(name);
        let from_backup = match &current {
            None => Some(self.fitted(None)),
            Some(current) => self.for_existing(client, name, current).await?,
        };
        let settings = overlaid(from_backup.unwrap_or_default(), self.given);
        if current.is_none_or(|current| overlaid(current.clone(), &settings) != current) {
            client.put_namespace(name, settings).await?;
        }
        Ok(())
    }

    /// A namespace that is in use keeps its own settings, unless they are to be overwritten.
    async fn for_existing(
        &self,
        client: &Client,
        name: &str,
        current: &NamespaceSettings,
    ) -> Result<Option<NamespaceSettings>, Error> {
        if self.keeps_own {
            return Ok(None);
        }
        if self.backed_up.transactions != current.transactions {
            let kind = match current.transactions {
                Some(true) => "has transactions, which it did not have",
                _ => "lacks the transactions that it had",
            };
            say(format_args!(
                "The namespace {name:?} {kind} in the backup. That never changes, so it keeps its own settings."
            ));
            return Ok(None);
        }
        let settings = self.fitted(current.n);
        let takes_them = settings != *current
            && (self.if_present == IfPresent::Overwrite
                || !is_in_use(client, name, current).await?);
        Ok(takes_them.then_some(settings))
    }

    /// The backup's settings, without those that do not go with the namespace's N or with its transactions.
    fn fitted(&self, existing_n: Option<u8>) -> NamespaceSettings {
        let mut settings = self.backed_up.clone();
        settings.n = existing_n.or(self.given.n).or(settings.n);
        let n = settings.n.map(usize::from);
        let fits = |quorum: &Quorum| Some(quorum.of(0)) <= n;
        settings.r = settings.r.filter(fits);
        settings.w = settings.w.filter(fits);
        if self.given.transactions == Some(true) {
            (settings.sloppy, settings.sync) = (None, None);
            (settings.history, settings.w) = (None, None);
        }
        settings
    }
}

fn overlaid(base: NamespaceSettings, over: &NamespaceSettings) -> NamespaceSettings {
    NamespaceSettings {
        n: over.n.or(base.n),
        r: over.r.or(base.r),
        w: over.w.or(base.w),
        sloppy: over.sloppy.or(base.sloppy),
        sync: over.sync.or(base.sync),
        conflicts: over.conflicts.or(base.conflicts),
        ttl: over.ttl.or(base.ttl),
        history: over.history.or(base.history),
        storage: over.storage.or(base.storage),
        max_bytes: over.max_bytes.or(base.max_bytes),
        transactions: over.transactions.or(base.transactions),
        changes: over.changes.or(base.changes),
    }
}

/// A memory namespace always counts as in use.
async fn is_in_use(
    client: &Client,
    name: &str,
    settings: &NamespaceSettings,
) -> Result<bool, Error> {
    if settings.storage != Some(Storage::Disk) {
        return Ok(true);
    }
    let first_key = Selection {
        limit: Some(1),
        ..Selection::default()
    };
    Ok(majority_client(client, name).scan(&first_key).await? != Page::default())
}
