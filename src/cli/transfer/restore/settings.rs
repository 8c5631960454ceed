//! Creates the namespace that is restored into, or settles which settings it keeps.

use crate::cli::output::say;
use crate::cli::transfer::retry::majority_client;
use crate::cli::transfer::target::IfPresent;
use crate::protocol::{ClusterStatus, QuorumSetting, Request};
use crate::ring::DEFAULT_REGION;
use crate::{Client, Code, Error, NamespaceSettings, Page, Quorum, Selection, Storage};

pub struct Wanted<'a> {
    pub backed_up: NamespaceSettings,
    /// The operator's flags, which always count.
    pub given: &'a NamespaceSettings,
    /// Whether a namespace that exists never takes the backup's settings.
    pub keeps_own: bool,
    pub if_present: IfPresent,
}

impl Wanted<'_> {
    pub async fn apply(mut self, client: &Client, name: &str) -> Result<(), Error> {
        self.drop_unknown_regions(client, name).await?;
        let current = client.namespaces().await?.remove(name);
        let from_backup = match &current {
            None => Some(self.fitted(None)),
            Some(current) => self.for_existing(client, name, current).await?,
        };
        let is_from_backup = from_backup.is_some();
        let settings = overlaid(from_backup.unwrap_or_default(), self.given);
        let Some(current) = current else {
            return client.put_namespace(name, settings).await.map(drop);
        };
        if overlaid(current.clone(), &settings) == current {
            return Ok(());
        }
        let has_no_flags = *self.given == NamespaceSettings::default();
        match client.put_namespace(name, settings).await {
            Ok(_) if is_from_backup => say(format_args!(
                "The namespace {name:?} has the backup's settings now, in place of its own."
            )),
            // A token that may only write data can still restore that.
            Err(error) if error.code == Code::Forbidden && has_no_flags => say(format_args!(
                "The namespace {name:?} keeps its own settings: {}.",
                error.detail
            )),
            outcome => _ = outcome?,
        }
        Ok(())
    }

    async fn drop_unknown_regions(&mut self, client: &Client, name: &str) -> Result<(), Error> {
        let Some(counts) = &self.backed_up.regions else {
            return Ok(());
        };
        let status: ClusterStatus = client.ask(Request::Status).await?;
        let regions = status
            .nodes
            .iter()
            .map(|it| it.region.as_deref().unwrap_or(DEFAULT_REGION));
        let regions = Vec::from_iter(regions);
        if let Some(unknown) = counts.keys().find(|it| !regions.contains(&it.as_str())) {
            say(format_args!(
                "The namespace {name:?} had replicas in the region {unknown:?}, which this cluster lacks, so its regions are left out."
            ));
            self.backed_up.n = counts.values().copied().max();
            self.backed_up.regions = None;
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
        if let Some(kind) = change_of_kind(&self.backed_up, current) {
            say(format_args!(
                "The namespace {name:?} {kind} in the backup. That never changes, so it keeps its own settings."
            ));
            return Ok(None);
        }
        let settings = self.fitted(Some(current));
        let takes_them = settings != *current
            && (self.if_present == IfPresent::Overwrite
                || !is_in_use(client, name, current).await?);
        Ok(takes_them.then_some(settings))
    }

    /// The backup's settings, without those that do not go with the namespace's N or with its transactions.
    fn fitted(&self, existing: Option<&NamespaceSettings>) -> NamespaceSettings {
        let mut settings = self.backed_up.clone();
        let given = Some(self.given).filter(|it| it.n.is_some() || it.regions.is_some());
        if let Some(placed) = given.or(existing) {
            (settings.n, settings.regions) = (placed.n, placed.regions.clone());
        }
        // The quorums of a namespace in regions were chosen for those.
        if let Some(existing) = existing.filter(|it| it.regions.is_some()) {
            settings = settings.with_quorums(existing.read_quorum(), existing.write_quorum());
        }
        let in_regions = settings.regions.iter().flatten().map(|(_, count)| *count);
        let n = settings.n.unwrap_or(in_regions.fold(0, u8::saturating_add));
        let fits = |quorum: &Quorum| QuorumSetting::from(*quorum).fits(n);
        settings.r = settings.r.filter(fits);
        settings.w = settings.w.filter(fits);
        if self.given.transactions == Some(true) {
            (settings.sloppy, settings.sync) = (None, None);
            (settings.history, settings.w, settings.regional_w) = (None, None, None);
            settings.max_value = None;
        }
        settings
    }
}

fn change_of_kind(
    backed_up: &NamespaceSettings,
    current: &NamespaceSettings,
) -> Option<&'static str> {
    if backed_up.storage != current.storage {
        Some(match current.storage {
            Some(Storage::Memory) => "is in memory, which it was not",
            _ => "is on disk, which it was not",
        })
    } else if backed_up.transactions != current.transactions {
        Some(match current.transactions {
            Some(true) => "has transactions, which it did not have",
            _ => "lacks the transactions that it had",
        })
    } else {
        None
    }
}

fn overlaid(base: NamespaceSettings, over: &NamespaceSettings) -> NamespaceSettings {
    let r = over.read_quorum().or(base.read_quorum());
    let w = over.write_quorum().or(base.write_quorum());
    let placed = if over.n.is_some() || over.regions.is_some() {
        over
    } else {
        &base
    };
    let settings = NamespaceSettings {
        n: placed.n,
        regions: placed.regions.clone(),
        sloppy: over.sloppy.or(base.sloppy),
        sync: over.sync.or(base.sync),
        conflicts: over.conflicts.or(base.conflicts),
        ttl: over.ttl.or(base.ttl),
        history: over.history.or(base.history),
        storage: over.storage.or(base.storage),
        max_bytes: over.max_bytes.or(base.max_bytes),
        transactions: over.transactions.or(base.transactions),
        changes: over.changes.or(base.changes),
        max_value: over.max_value.or(base.max_value),
        ..NamespaceSettings::default()
    };
    settings.with_quorums(r, w)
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
