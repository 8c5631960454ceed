//! Conditional writes, which are linearizable with each other.

use bytes::Bytes;

use super::Client;
use crate::protocol::{CasOp, CasRequest, Decision};
use crate::{Code, Condition, Error, Read, Type, Value};

/// A conditional write that was carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// It rises with each conditional write to the key, so it can serve as a fencing token.
    pub revision: u64,
    /// Names the new version. A delete makes none.
    pub etag: Option<String>,
}

impl Condition {
    /// The key has this one version.
    pub fn etag(etag: impl Into<String>) -> Self {
        Self::Matches(vec![etag.into()])
    }
}

/// Each of these needs a majority of the key's replicas. A condition that does not hold fails with
/// [`Code::ConditionFailed`].
impl Client {
    pub async fn put_if(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<Value>,
        condition: Condition,
    ) -> Result<Committed, Error> {
        self.commit(key.as_ref(), CasOp::Put(value.into()), condition)
            .await
    }

    pub async fn delete_if(
        &self,
        key: impl AsRef<[u8]>,
        condition: Condition,
    ) -> Result<Committed, Error> {
        self.commit(key.as_ref(), CasOp::Delete(Type::Value), condition)
            .await
    }

    /// A read in the one order of the key's conditional writes. It costs nearly as much as they do.
    pub async fn get_linearizable(&self, key: impl AsRef<[u8]>) -> Result<Read, Error> {
        let Decision {
            entries, context, ..
        } = self
            .decide(
                key.as_ref(),
                CasRequest {
                    return_previous: true,
                    ..CasRequest::new(CasOp::Read)
                },
            )
            .await?;
        Ok(Read {
            entries,
            context,
            sloppy: false,
        })
    }

    /// Adds to a value that is an integer in decimal, unless that takes it below `min`. Returns the sum.
    pub async fn add(
        &self,
        key: impl AsRef<[u8]>,
        by: i64,
        min: Option<i64>,
    ) -> Result<i64, Error> {
        Ok(self
            .decide(key.as_ref(), CasRequest::new(CasOp::Add { by, min }))
            .await?
            .number
            .unwrap_or(0))
    }

    /// Returns the new length.
    pub async fn append(
        &self,
        key: impl AsRef<[u8]>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<u64, Error> {
        let step = CasRequest::new(CasOp::Append(Bytes::copy_from_slice(bytes.as_ref())));
        Ok(self.decide(key.as_ref(), step).await?.number.unwrap_or(0) as u64)
    }

    pub(super) async fn commit(
        &self,
        key: &[u8],
        act: CasOp,
        condition: Condition,
    ) -> Result<Committed, Error> {
        let Decision { revision, etag, .. } = self
            .decide(
                key,
                CasRequest {
                    conditions: vec![condition],
                    ..CasRequest::new(act)
                },
            )
            .await?;
        Ok(Committed { revision, etag })
    }

    async fn decide(&self, key: &[u8], step: CasRequest) -> Result<Decision, Error> {
        let decision: Decision = self.on_key(key, None, step.into()).await?;
        decision.unmet().map_or(Ok(()), |detail| {
            Err(Error::new(Code::ConditionFailed, detail))
        })?;
        Ok(decision)
    }
}
