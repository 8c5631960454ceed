//! Turns the requests of a block into conditional requests on the draft of its key.

use super::request::ForwardedCas;
use crate::protocol::{
    CasOp, CasRequest, Decision, KeyOp, KeyRequest, Page, Response, Summary, Ttl, Type,
};
use crate::{Code, Error};

/// A private copy of one key.
pub(super) trait KeyDraft: Sync {
    fn apply(
        &self,
        request: CasRequest,
        ttl: Option<Ttl>,
    ) -> impl Future<Output = Result<Decision, Error>> + Send;

    fn describe(&self) -> impl Future<Output = Result<Summary, Error>> + Send;
}

/// `block` is the request that carries the block.
pub(super) async fn answer(
    draft: &impl KeyDraft,
    block: &ForwardedCas,
    request: KeyRequest,
) -> Result<Response, Error> {
    if request.op.is_write() && !block.request.is_write() {
        return Err(Error::new(
            Code::Forbidden,
            "the token has no write access to the namespace",
        ));
    }
    if request.key != block.address.key() {
        return Err(cannot_answer());
    }

    let ttl = request.options.ttl;
    let existed = |decision: Decision| Response::Count(decision.existed.into());
    match (request.op, request.field) {
        (KeyOp::Get, None) => {
            let decision = draft.apply(CasRequest::get(), None).await?;
            Ok(Response::Read(decision.into_read()))
        }
        (KeyOp::Describe | KeyOp::DescribeEnd, None) => {
            draft.describe().await.map(Response::Summary)
        }
        (KeyOp::Replace { value }, None) => draft
            .apply(CasRequest::put_or_delete(value), ttl)
            .await
            .map(existed),
        (KeyOp::Expire { ttl }, None) => {
            let touch = CasRequest::lenient(CasOp::Touch(Type::Value, ttl));
            draft.apply(touch, None).await.map(existed)
        }
        (KeyOp::Conditional(request), None) => {
            draft.apply(*request, ttl).await.map(Response::Decision)
        }
        (op, _) => answer_for_elements(draft, op).await,
    }
}

/// A draft is no map or set and cannot become one, so the key has another type or no elements.
async fn answer_for_elements(draft: &impl KeyDraft, op: KeyOp) -> Result<Response, Error> {
    let absent = draft.apply(CasRequest::lenient(CasOp::Read), None).await?;
    if absent.existed {
        return Err(Error::new(Code::WrongType, "the key is no map or set"));
    }
    Ok(match op {
        KeyOp::Get | KeyOp::Contains { .. } => Response::Read(absent.into_read()),
        KeyOp::Describe => Response::Summary(Summary::default()),
        KeyOp::List { .. } => Response::Page(Page::default()),
        KeyOp::Assign { elements, .. } if elements.iter().all(|e| e.value.is_none()) => {
            Response::Count(0)
        }
        KeyOp::Conditional(request) if matches!(request.op, CasOp::Delete(_)) => {
            Response::Decision(absent)
        }
        _ => return Err(cannot_answer()),
    })
}

/// Whether any store would refuse the request in this state, as opposed to a limit or a failure of
/// this one.
pub(super) fn is_about_the_request(error: &Error) -> bool {
    matches!(
        error.code,
        Code::WrongType
            | Code::NotANumber
            | Code::Overflow
            | Code::KeyNotFound
            | Code::BadRange
            | Code::BadRequest
            | Code::Forbidden
    )
}

pub(super) fn out_of_time() -> Error {
    Error::new(
        Code::Overloaded,
        "the commands did not finish in time, and changed nothing",
    )
}

fn cannot_answer() -> Error {
    Error::new(Code::Internal, "a block's request lies outside its draft")
}
