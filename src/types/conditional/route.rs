//! Takes a step to the node that proposes for its key.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::draft::CasBatch;

use crate::env::Mark;
use crate::protocol::{
    CasOp, CasRequest, Decision, History, MAX_VALUE, NamespaceId, Ttl, preferred_replica,
};
use crate::ring::NodeId;
use crate::transport::{PeerRequest, PeerResponse};
use crate::types::key::{check_size, payload};
use crate::types::{Key, Keyspace};
use crate::version::{Action, Address, Kind, Role};
use crate::{Applied, Code, Error};

/// A step, with all that the proposer must know of its request.
#[derive(Clone, Serialize, Deserialize)]
pub struct ForwardedCas {
    pub namespace: NamespaceId,
    pub address: Address,
    pub step: CasRequest,
    pub ttl: Option<Ttl>,
    /// For an element: the first era of its collection that is not over, and the current one.
    pub generations: (u32, u32),
}

impl Key<'_> {
    /// Applies the step to the key's value, or to an element of the collection of this role.
    pub async fn apply(
        &self,
        element: Option<(Role, &[u8])>,
        step: CasRequest,
        ttl: Option<Ttl>,
    ) -> Result<Decision, Error> {
        self.needs_disk("conditional writes, lists or sorted sets")?;
        check_size("value", step.weight(), MAX_VALUE)?;
        if self.write.sloppy && !self.namespace.sloppy {
            return Err(Error::new(
                Code::BadRequest,
                "a conditional request needs a majority of the homes, and cannot be sloppy",
            ));
        }
        let mut job = ForwardedCas {
            namespace: self.namespace.id,
            address: self.head.clone(),
            step,
            ttl,
            generations: (0, 0),
        };
        let is_on_trees = matches!(job.step.op, CasOp::List(_) | CasOp::Sorted(_));
        let Some((role, name)) = element else {
            if is_on_trees && !job.step.is_write() && job.step.conditions.is_empty() {
                match self.read_optimistically(&job).await {
                    Err(error) if error.code == Code::Unavailable => {
                        self.env().mark(Mark::OptimisticReadTorn)
                    }
                    outcome => return outcome,
                }
            }
            return self.decide(job).await;
        };
        if is_on_trees {
            return Err(Error::new(
                Code::BadRequest,
                "a list or sorted set is a whole key, and no field",
            ));
        }
        let cell = self.cell(role, None, true).await?;
        (job.address, job.generations) = (
            self.element(role, name)?,
            (cell.header.oldest_generation, cell.header.generation),
        );
        let (address, is_write, expiry) =
            (job.address.clone(), job.step.is_write(), self.expiry(ttl)?);
        let decision = self.decide(job).await?;
        if decision.met && is_write && decision.etag.is_some() {
            let mark = self.head_edit(
                &cell.record,
                &cell.header,
                Action::Marker {
                    role,
                    generation: cell.header.generation,
                    expiry,
                },
                false,
            );
            self.write(vec![mark], None, &cell.responsive)
                .await
                .map_err(Error::maybe_applied)?;
        } else if decision.met && is_write && decision.existed {
            // If this fails, the key is still listed until it is deleted.
            let _ = self.unmark_if_empty(role, &address).await;
        }
        Ok(decision)
    }

    /// Reads a list or sorted set as an ordinary read would. It fails if that is being changed.
    async fn read_optimistically(&self, job: &ForwardedCas) -> Result<Decision, Error> {
        let head = self.head_cell(false).await?.record;
        CasBatch::new(self, head, self.coordinator.replica().gc_epoch())
            .apply(job, 0)
            .await
    }

    async fn decide(&self, job: ForwardedCas) -> Result<Decision, Error> {
        let keeps_history = self.namespace.history != History::Off && !job.address.is(Kind::Member);
        let mut archived = (keeps_history && job.step.is_write()).then(|| job.clone());
        let return_previous = job.step.return_previous
            || archived
                .as_ref()
                .is_some_and(|job| matches!(job.step.op, CasOp::Append(_)));
        let decision = self
            .send(ForwardedCas {
                step: CasRequest {
                    return_previous,
                    ..job.step
                },
                ..job
            })
            .await?;
        if let Some(job) = archived.take_if(|_| decision.met) {
            Box::pin(self.archive_decided(job, &decision))
                .await
                .map_err(Error::maybe_applied)?;
        }
        Ok(decision)
    }

    /// The history follows in a write of its own.
    async fn archive_decided(&self, job: ForwardedCas, decision: &Decision) -> Result<(), Error> {
        let value = match job.step.op {
            CasOp::Put(value) => Some(value),
            CasOp::Delete(_) => None,
            CasOp::Add { .. } => decision.number.map(|sum| sum.to_string().into()),
            CasOp::Append(tail) => {
                let before = decision
                    .entries
                    .last()
                    .map(|entry| entry.value.clone())
                    .unwrap_or_default();
                Some(crate::Value {
                    bytes: [before.bytes, tail].concat().into(),
                    ..before
                })
            }
            _ => return Ok(()),
        };
        let mut payload = value.map(payload).transpose()?;
        if let Some(payload) = &mut payload {
            (payload.attributes.generation, payload.attributes.time) = (
                job.generations.1,
                Some(crate::protocol::WallTime(decision.revision)),
            );
        }
        let field = job.address.is(Kind::Field).then(|| job.address.name());
        let edits = self
            .archive(field, payload.as_mut(), self.expiry(job.ttl)?)
            .await?;
        if edits.is_empty() {
            Ok(())
        } else {
            self.write(edits, None, &[]).await.map(drop)
        }
    }

    async fn send(&self, job: ForwardedCas) -> Result<Decision, Error> {
        let view = &self.view;
        let replicas = view
            .replicas(self.shard)
            .map_or(&[][..], |replicas| replicas.current);
        let (before, from) = replicas.split_at(preferred_replica(&self.head.key(), replicas.len()));
        let is_prompt = |&replica: &NodeId| view.is_prompt(replica, self.began);
        let proposer = from
            .iter()
            .chain(before)
            .copied()
            .find(is_prompt)
            .filter(|_| self.keyspace.forwards);
        if let Some(proposer) = proposer.filter(|&proposer| proposer != view.me) {
            let request = rmp_serde::to_vec(&job).map_err(garbled)?.into();
            let request = |wait| PeerRequest::ForwardCas { request, wait };
            let error = match self
                .coordinator
                .forward(view, proposer, self.deadline, request)
                .await
            {
                Ok(PeerResponse::Decided(bytes)) => {
                    return rmp_serde::from_slice(&bytes).map_err(garbled);
                }
                Ok(_) => garbled("its answer does not fit the question"),
                Err(failure) => {
                    self.coordinator
                        .forwarding_error(view, proposer, failure, self.deadline)
                }
            };
            let applied = if job.step.is_write() {
                error.applied
            } else {
                Applied::No
            };
            if applied == Applied::Unknown || error.code != Code::Unavailable {
                return Err(Error { applied, ..error });
            }
            // Any node can propose, and this one may reach replicas that the other does not.
            self.env().mark(Mark::ProposedInStead);
        }
        self.keyspace.enqueue(self.shard, job, self.deadline).await
    }
}

impl Keyspace {
    /// Proposes a step that another node has passed on.
    pub async fn serve_step(self: &Arc<Self>, job: &[u8], wait: Duration) -> Result<Bytes, Error> {
        let (job, replica): (ForwardedCas, _) = (
            rmp_serde::from_slice(job).map_err(garbled)?,
            self.coordinator.replica(),
        );
        let shard = replica
            .cluster()
            .member()?
            .shard_of(job.namespace, &job.address.key());
        let decision = self.enqueue(shard, job, replica.env().now() + wait).await?;
        Ok(rmp_serde::to_vec(&decision).map_err(garbled)?.into())
    }
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::Internal,
        format!("a conditional write was garbled between nodes: {cause}"),
    )
    .maybe_applied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinned::{Samples, native};
    use crate::quic::Style;

    #[test]
    fn forwarded_requests_keep_their_bytes() {
        let mut samples = Samples::new(Style::Positional);
        let job = ForwardedCas {
            namespace: NamespaceId(3),
            address: Address::head(b"cart"),
            step: native::step(),
            ttl: Some(Ttl::For(Duration::from_secs(90))),
            generations: (4, 5),
        };
        samples.value("forwarded", &job);
        samples.value("decided", &native::decision());
        native::add_conditional_operations(&mut samples);
        samples.assert_as_in_release_1("peer-conditional");
    }
}
