//! The error that a client's request can end in, on any protocol.

use serde::{Deserialize, Serialize};

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct Error {
    /// The kind of failure, for a program to match on.
    pub code: Code,
    /// The cause, in words.
    pub detail: String,
    /// Whether a failed write may still have taken effect.
    pub applied: Applied,
}

/// The stable name of a kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed.
    BadRequest,
    /// The context is damaged, or belongs to another key.
    BadContext,
    /// `r` or `w` is not between one and N.
    BadQuorum,
    /// The request asks for something that this release cannot do.
    Unsupported,
    /// No route of the HTTP API has this path.
    UnknownRoute,
    /// The route does not take this HTTP method.
    BadMethod,
    /// The body of the request arrived too slowly.
    SlowRequest,
    /// The caller did not prove who it is.
    Unauthorized,
    /// The caller may not do this.
    Forbidden,
    /// The request needs a key, field or member that does not exist.
    KeyNotFound,
    /// No namespace has this name.
    UnknownNamespace,
    /// No member of the cluster has this name.
    UnknownNode,
    /// No token has this name.
    UnknownToken,
    /// A key or value is over its limit.
    TooLarge,
    /// The write would add a sibling to a key that has the most allowed.
    TooManySiblings,
    /// The key holds another type.
    WrongType,
    /// The counter would leave the range of 64 bits.
    Overflow,
    /// The value or score is not a number.
    NotANumber,
    /// The condition of a write does not hold.
    ConditionFailed,
    /// The cursor is damaged, or belongs to another listing.
    BadCursor,
    /// The range or index lies outside the value or list.
    BadRange,
    /// A change to the cluster is unsafe or impossible now.
    Refused,
    /// This node is not a member of a cluster yet, or no longer.
    NotMember,
    /// Too few replicas could be reached.
    Unavailable,
    /// The node has more work than it can take. Try again shortly.
    Overloaded,
    /// The request did not finish within its timeout.
    DeadlinePassed,
    /// Too few replicas have room on their disks for the write.
    DiskFull,
    /// A fault in the node.
    Internal,
    /// The idempotency key was used for another request.
    IdempotencyKeyReused,
    /// A follower of a feed may have missed changes, and must start again from a scan.
    CursorExpired,
    /// The namespace has no index of this name.
    UnknownIndex,
    /// A query names an index that has yet to be made. The detail says how.
    IndexNeeded,
    /// Too few replicas have built an index that a query names.
    IndexNotReady,
    /// A write's ticket did not admit its round. Only a sender of tickets sees it, and sends another.
    #[doc(hidden)]
    #[cfg_attr(feature = "server", schemars(skip))]
    WindowMissed,
    /// A code from a newer release.
    #[serde(other)]
    Other,
}

/// What became of a write that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Applied {
    /// Nothing changed, so the request can be sent again.
    No,
    /// It may have taken effect, or may yet.
    Unknown,
}

impl Code {
    /// The code as the APIs spell it, such as `bad_request`.
    #[cfg(feature = "server")]
    pub(crate) fn name(self) -> String {
        serde_json::to_string(&self)
            .unwrap_or_default()
            .replace('"', "")
    }

    /// Whether the cluster is at fault, and not the request.
    pub(crate) fn is_failure(self) -> bool {
        matches!(
            self,
            Self::NotMember
                | Self::Unavailable
                | Self::Overloaded
                | Self::DeadlinePassed
                | Self::DiskFull
                | Self::Internal
        )
    }
}

impl Error {
    /// Refuses what depends on the time, on a node that has yet to learn it.
    #[cfg(feature = "server")]
    #[cold]
    pub(crate) fn time_unknown() -> Self {
        let detail = "the request depends on the time, and the node has found no second clock to \
                      confirm its own since it started";
        Self::new(Code::Unavailable, detail)
    }

    /// Refuses `what` in an ordinary namespace.
    #[cfg(feature = "server")]
    #[cold]
    pub(crate) fn needs_transactions(what: &str) -> Self {
        let detail = format!("{what} needs a namespace that was created with `transactions`");
        Self::new(Code::Unsupported, detail)
    }

    /// A failure that changed nothing.
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        Self {
            code,
            detail: detail.into(),
            applied: Applied::No,
        }
    }

    pub(crate) fn absent() -> Self {
        Self::new(Code::KeyNotFound, "the key does not exist")
    }

    /// The error of a resend, after a send whose outcome is unknown. Only the request's own answer settles that.
    pub(crate) fn after_send_in_doubt(self) -> Self {
        let is_answer = matches!(
            self.code,
            Code::BadRequest
                | Code::BadRange
                | Code::KeyNotFound
                | Code::TooLarge
                | Code::WrongType
                | Code::Overflow
                | Code::NotANumber
                | Code::ConditionFailed
                | Code::IdempotencyKeyReused
        );
        if is_answer {
            self
        } else {
            self.maybe_applied()
        }
    }

    /// The same failure, after the write may have taken effect.
    pub(crate) fn maybe_applied(self) -> Self {
        Self {
            applied: Applied::Unknown,
            ..self
        }
    }
}
