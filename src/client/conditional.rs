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

/// Conditional writes. Each needs a majority of the key's replicas. A condition that does not hold fails with
/// [`Code::ConditionFailed`].
impl Client {
    /// Writes the value if the condition holds.
    pub async fn put_if(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<Value>,
        condition: Condition,
    ) -> Result<Committed, Error> {
        let put = |value| CasRequest::when(vec![condition], CasOp::Put(value)).into();
        committed(self.write_value(key.as_ref(), value.into(), put).await?)
    }

    /// Deletes the value if the condition holds.
    pub async fn delete_if(
        &self,
        key: impl AsRef<[u8]>,
        condition: Condition,
    ) -> Result<Committed, Error> {
        let delete = CasRequest::when(vec![condition], CasOp::Delete(Type::Value));
        committed(self.on_key(key.as_ref(), None, delete.into()).await?)
    }

    /// A read that is linearizable with the key's conditional writes. It costs nearly as much as
    /// one.
    pub async fn get_linearizable(&self, key: impl AsRef<[u8]>) -> Result<Read, Error> {
        let request = CasRequest {
            return_previous: true,
            ..CasRequest::new(CasOp::Read)
        };
        Ok(self.decide(key.as_ref(), request).await?.into_read())
    }

    /// Adds to a value that is an integer in decimal, unless that takes it below `min`. Returns the
    /// sum.
    pub async fn add(
        &self,
        key: impl AsRef<[u8]>,
        by: i64,
        min: Option<i64>,
    ) -> Result<i64, Error> {
        let request = CasRequest::new(CasOp::Add { by, min });
        let decision = self.decide(key.as_ref(), request).await?;
        Ok(decision.number.unwrap_or(0))
    }

    /// Appends to a value, and returns its new length. An absent value counts as empty.
    pub async fn append(
        &self,
        key: impl AsRef<[u8]>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<u64, Error> {
        let request = CasRequest::new(CasOp::Append(Bytes::copy_from_slice(bytes.as_ref())));
        let decision = self.decide(key.as_ref(), request).await?;
        Ok(decision.number.unwrap_or(0) as u64)
    }

    /// Applies a JSON merge patch (RFC 7396) to a value. An absent value counts as an empty object.
    pub async fn merge_patch(
        &self,
        key: impl AsRef<[u8]>,
        patch: impl AsRef<[u8]>,
    ) -> Result<Committed, Error> {
        let request = CasRequest::new(CasOp::Merge(Bytes::copy_from_slice(patch.as_ref())));
        committed(self.on_key(key.as_ref(), None, request.into()).await?)
    }

    /// Sends a CAS request, and turns a condition that does not hold into an error.
    pub(super) async fn decide(&self, key: &[u8], request: CasRequest) -> Result<Decision, Error> {
        if_met(self.on_key(key, None, request.into()).await?)
    }
}

pub(super) fn committed(decision: Decision) -> Result<Committed, Error> {
    let Decision { revision, etag, .. } = if_met(decision)?;
    Ok(Committed { revision, etag })
}

fn if_met(decision: Decision) -> Result<Decision, Error> {
    match decision.unmet() {
        Some(reason) => Err(Error::new(Code::ConditionFailed, reason)),
        None => Ok(decision),
    }
}
