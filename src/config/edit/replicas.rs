//! Edits that change how many replicas a namespace has, and in which regions.

use std::sync::Arc;

use super::refuse;
use crate::config::{ClusterConfig, Namespace};
use crate::protocol::{NamespaceSettings, Quorum, Storage};
use crate::ring::{Layout, MAX_REPLICAS, RegionId, Rings};
use crate::{Code, Error};

impl ClusterConfig {
    /// What the `n` and `regions` of the settings make of a namespace's present layout.
    pub(super) fn layout_for(
        &self,
        present: Layout,
        settings: &NamespaceSettings,
    ) -> Result<Layout, Error> {
        let mut regions = settings.regions.clone();
        regions
            .iter_mut()
            .for_each(|it| it.retain(|_, count| *count > 0));
        let layout = match (regions, settings.n, present) {
            (Some(counts), _, _) if !counts.is_empty() => Layout::InRegions(counts),
            (Some(_), _, _) if settings.regions.as_ref().is_some_and(|it| !it.is_empty()) => {
                return bad_layout("some region must have a replica".into());
            }
            (Some(_), n, present) => Layout::AtHome(n.unwrap_or(present.largest())),
            (None, Some(n), Layout::AtHome(_)) => Layout::AtHome(n),
            (None, Some(n), Layout::InRegions(mut counts)) if counts.len() == 1 => {
                counts.values_mut().for_each(|count| *count = n);
                Layout::InRegions(counts)
            }
            (None, _, present) => present,
        };

        if !(1..=MAX_REPLICAS).contains(&layout.largest().into()) {
            return bad_layout(match layout {
                Layout::AtHome(_) => format!("n must be from 1 to {MAX_REPLICAS}"),
                Layout::InRegions(_) => format!("a region has from 1 to {MAX_REPLICAS} replicas"),
            });
        }
        if settings.n.is_some_and(|n| n != layout.total()) {
            let total = layout.total();
            return bad_layout(format!(
                "n is the sum of the `regions`, which is {total}; change those"
            ));
        }
        let known = self.regions();
        let mut named = settings
            .regions
            .iter()
            .flatten()
            .filter(|(_, count)| **count > 0);
        if let Some((region, _)) = named.find(|(region, _)| !known.contains(region.as_str())) {
            let shortened: String = region.chars().take(64).collect();
            let known = Vec::from_iter(known).join(", ");
            return bad_layout(format!(
                "no node is in the region {shortened:?}; the regions are {known}"
            ));
        }
        Ok(layout)
    }

    /// A new namespace has no data to move, so it has its layout at once.
    pub(super) fn place_new(&mut self, namespace: &Namespace, layout: Layout) -> Result<(), Error> {
        let Layout::InRegions(counts) = &layout else {
            return Ok(());
        };
        self.check_layout(namespace, &layout)?;
        let add = |rings: &Rings| {
            let is_missing = |name: &&String| rings.of_region(RegionId::of(name)).is_none();
            if let Some(region) = counts.keys().find(is_missing) {
                let detail =
                    format!("the region {region} is joining or leaving; wait for that to end");
                return Err(Error::new(Code::Refused, detail));
            }
            let mut layouts = rings.layouts().clone();
            layouts.insert(namespace.id, layout.clone());
            Ok(Arc::new(rings.with_layouts(layouts)))
        };
        self.ring = add(&self.ring)?;
        self.next = self.next.as_deref().map(add).transpose()?;
        Ok(())
    }

    /// Begins the ring change that gives a namespace this layout, unless no replica would move.
    pub(super) fn move_replicas(
        &mut self,
        namespace: &Namespace,
        layout: Layout,
    ) -> Result<(), Error> {
        let latest = self.latest_rings();
        if layout == namespace.layout_in(latest) {
            return Ok(());
        }
        self.check_layout(namespace, &layout)?;
        let mut layouts = latest.layouts().clone();
        layouts.insert(namespace.id, layout);
        let was_settled = self.next.is_none();
        self.plan_for(latest.home().to_owned(), layouts)?;

        let attainable = |rings: &Rings| rings.attainable(&namespace.counts_in(rings));
        let moves_nothing =
            was_settled && attainable(&self.ring) == attainable(self.latest_rings());
        if let Some(next) = self.next.take_if(|_| moves_nothing) {
            self.install(&next);
        }
        Ok(())
    }

    pub(super) fn forget_layout(&mut self, namespace: &Namespace) {
        let without = |rings: &Rings| {
            let mut layouts = rings.layouts().clone();
            layouts.remove(&namespace.id);
            Arc::new(rings.with_layouts(layouts))
        };
        (self.ring, self.next) = (without(&self.ring), self.next.as_deref().map(without));
        // The change under way may have been for this namespace alone.
        self.next.take_if(|next| *next == self.ring);
    }

    /// Plans without the regions that have no node left. A namespace that was only in those goes to the home region.
    pub(super) fn plan_without_lost_regions(&mut self) -> Result<(), Error> {
        let left = Vec::from_iter(self.wanted_ring_members().into_keys().map(str::to_owned));
        let latest = self.latest_rings().clone();
        let home = left.iter().find(|it| *it == latest.home()).or(left.first());
        let home = home.map_or(latest.home(), String::as_str);

        let mut layouts = latest.layouts().clone();
        for namespace in self.namespaces.values_mut() {
            let Some(Layout::InRegions(counts)) = layouts.get(&namespace.id) else {
                continue;
            };
            let largest = namespace.layout_in(&latest).largest();
            let mut counts = counts.clone();
            counts.retain(|region, _| left.contains(region));
            let layout = if counts.is_empty() {
                Layout::AtHome(largest)
            } else {
                Layout::InRegions(counts)
            };
            for quorum in [&mut namespace.r, &mut namespace.w] {
                if !quorum.fits(layout.total()) {
                    *quorum = Quorum::All.into();
                }
            }
            layouts.insert(namespace.id, layout);
        }
        self.plan_for(home.to_owned(), layouts)
    }

    fn check_layout(&self, namespace: &Namespace, layout: &Layout) -> Result<(), Error> {
        if self.level.is_first() {
            return refuse(
                "`regions`, and a change of `n`, need every member to have been upgraded",
            );
        }
        if namespace.storage == Storage::Memory && layout.spans_regions() {
            // Nothing would repair the copies in a region that was cut off.
            return bad_layout("a memory namespace lives in one region".into());
        }
        Ok(())
    }
}

fn bad_layout<T>(detail: String) -> Result<T, Error> {
    Err(Error::new(Code::BadRequest, detail))
}
