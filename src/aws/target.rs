//! Which guard a request belongs to.

use super::arn::Resource;
use crate::guard::registry::ASYNC_SUFFIX;
use crate::{Error, Guard, Guards};

/// Stands for the resource of a request that names none, or several.
pub(crate) const ANY_RESOURCE: &str = "*";

/// Kinds of request to one resource that meet different limits, and so get different guards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lane {
    Invoke,
    AsyncInvoke,
    Read,
    Write,
}

/// The guard for `resource`, which is a name, an ARN or a queue's URL.
pub(crate) fn guard(
    guards: &Guards,
    service: &str,
    resource: &str,
    lane: Lane,
) -> Result<Guard, Error> {
    let Resource { account, name } = Resource::parse(service, resource);
    let get = |name: &str| match lane {
        Lane::Invoke => guards.get(name),
        Lane::AsyncInvoke => guards.get(&[name, ASYNC_SUFFIX].concat()),
        Lane::Read => guards.get(&[name, "#", &service.to_lowercase(), "-read"].concat()),
        Lane::Write => guards.get(&[name, "#", &service.to_lowercase(), "-write"].concat()),
    };
    let guard = get(name)?;
    match account {
        Some(account) if !guard.belongs_to(account) => get(&[name, "#", account].concat()),
        _ => Ok(guard),
    }
}
