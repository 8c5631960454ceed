//! Which conditional requests must wait for level 2.

use super::request::wanted_role;
use crate::Error;
use crate::cluster::require_level_2;
use crate::protocol::{CasOp, CasRequest, Condition};
use crate::types::scope::Scope;
use crate::version::Role;

/// Refuses at level 1 what release 1 cannot apply.
pub(super) async fn check_level(scope: &Scope<'_>, request: &CasRequest) -> Result<(), Error> {
    let feature = match request.op {
        _ if !scope.is_at_first_level() => return Ok(()),
        CasOp::Merge(_) => "a merge patch",
        CasOp::Modify(_) => "Memcached's prepend, incr or decr",
        _ if wanted_role(request) == Ok(Role::Stream) => "a stream",
        _ => return Ok(()),
    };
    require_level_2(scope.coordinator().cluster(), scope.view(), feature).await
}

/// Release 1 cannot judge a condition on the expiry, so at level 1 a request goes without, as its own do.
pub(super) fn drop_later_conditions(scope: &Scope<'_>, request: &mut CasRequest) {
    if scope.is_at_first_level() {
        let conditions = &mut request.conditions;
        conditions.retain(|it| !matches!(it, Condition::Expires(_)));
    }
}
