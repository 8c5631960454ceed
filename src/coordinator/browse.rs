//! Quorum reads of several records under one key.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::canvass::{Canvass, Halt};
use super::{Coordinator, Sheets};
use crate::Error;
use crate::cluster::{Failure, View};
use crate::env::Mark;
use crate::ring::Shard;
use crate::transport::{Answer, Demand, Query, ReplicaAsk};
use crate::version::Records;

impl Coordinator {
    pub async fn browse(
        &self,
        mut view: Arc<View>,
        shard: Shard,
        query: &Query,
        demand: Demand,
        deadline: Instant,
    ) -> Result<Sheets, Error> {
        loop {
            let (stamp, ask) =
                (self.replica.stamp(&view), ReplicaAsk::Browse(shard, Box::new(query.clone())));
            match gather(Canvass::new(self.replica.clone(), view, stamp, shard, demand, ask), query, deadline)
                .await
            {
                Ok(sheets) => return Ok(sheets),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::ReadRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }
}

async fn gather(mut canvass: Canvass, query: &Query, deadline: Instant) -> Result<Sheets, Halt> {
    canvass.ask_self();
    canvass.ask_enough();
    let mut sheets = Vec::new();
    while !(canvass.is_met() && canvass.has_word_of_home()) {
        match canvass.next(deadline).await? {
            (node, Answer::Sheet(sheet)) => {
                canvass.count_if_whole(node, sheet.refilling.is_empty());
                sheets.push((node, sheet));
            }
            (node, _) => canvass.discount(node, Failure::garbled()),
        }
    }
    let env = canvass.replica.env();
    let merged = Sheets { sloppy: canvass.is_sloppy(), ..Sheets::merge(env, &sheets, query.window.as_ref()) };
    for (home, sheet) in sheets.iter().filter(|(node, _)| !query.outline && canvass.homes().contains(*node)) {
        let held: BTreeMap<_, _> = sheet.records.iter().map(|(address, record)| (address, record)).collect();
        let is_stale = |address, digest| held.get(address).is_none_or(|held| held.digest(address) != digest);
        let lacking =
            merged.records.iter().filter(|&(address, record)| is_stale(address, record.digest(address)));
        let lacking: Records = lacking.map(|(address, record)| (address.clone(), record.clone())).collect();
        if !lacking.is_empty() {
            env.mark(Mark::PageRepaired);
            canvass.repair(*home, lacking);
        }
    }
    Ok(merged)
}
