//! Decides whether a request is let in.
//!
//! A listener that needs no token can also be reached by any web page open in a browser nearby. So it
//! refuses what a browser marks as coming from another origin, and on loopback also a foreign name
//! that has been pointed at this machine (DNS rebinding).

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use http::request::Parts;

use crate::api::{Access, Audience};
use crate::{Code, Error};

static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

pub(super) fn admit(access: &Access, head: &Parts) -> Result<(), Error> {
    if matches!(head.uri.path(), "/healthz" | "/readyz") {
        return Ok(());
    }
    let token = bearer(head);
    access.check(token)?;
    if access.audience() == Audience::Nobody {
        return Ok(());
    }
    let host = head.uri.authority().map(|authority| authority.as_str()).or_else(|| text(head, &HOST));
    let detail = if is_from_another_origin(head, host) {
        "a web page of another origin needs the cluster secret as a token"
    } else if access.audience() == Audience::Local && !host.is_none_or(is_local_name) {
        "the Host header names another machine: use localhost or an IP address, or send the cluster secret as a token"
    } else {
        return Ok(());
    };
    if access.is_secret(token) { Ok(()) } else { Err(Error::new(Code::Forbidden, detail)) }
}

fn bearer(head: &Parts) -> Option<&str> {
    let value = std::str::from_utf8(head.headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_from_another_origin(head: &Parts, host: Option<&str>) -> bool {
    if let Some(origin) = text(head, &ORIGIN) {
        return !origin
            .split_once("://")
            .zip(host)
            .is_some_and(|((_, from), host)| from.eq_ignore_ascii_case(host));
    }
    // An image or script tag sends no Origin. Following a link shows the other page nothing.
    matches!(text(head, &FETCH_SITE), Some("cross-site" | "same-site"))
        && text(head, &FETCH_MODE) != Some("navigate")
}

/// Whether nobody on the internet can own the name: a domain that they could has a dot in it.
fn is_local_name(host: &str) -> bool {
    let name = host.split_once(':').map_or(host, |(name, _port)| name);
    name.starts_with('[')
        || !name.contains('.')
        || name.ends_with(".localhost")
        || name.parse::<IpAddr>().is_ok()
}

fn text<'a>(head: &'a Parts, name: &HeaderName) -> Option<&'a str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or("not.ascii"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::quic::Secret;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    fn verdict(listener: &str, anonymous: bool, path: &str, headers: &[(&str, &str)]) -> Option<Code> {
        let access = Access::new(Secret::new(SECRET).unwrap(), listener.parse().unwrap(), anonymous);
        let request = headers
            .iter()
            .fold(http::Request::get(path), |request, (name, value)| request.header(*name, *value));
        admit(&access, &request.body(()).unwrap().into_parts().0).err().map(|error| error.code)
    }

    #[test]
    fn a_public_listener_serves_only_the_bearer_of_the_secret() {
        let token = format!("bearer {SECRET}");
        for listener in ["0.0.0.0", "::"] {
            let verdict = |path, headers| verdict(listener, false, path, headers);
            assert_eq!(verdict("/v1/cluster", &[]), Some(Code::Unauthorized));
            assert_eq!(
                verdict("/v1/cluster", &[("authorization", "Bearer guess")]),
                Some(Code::Unauthorized)
            );
            assert_eq!(verdict("/healthz", &[]), None);
            assert_eq!(verdict("/readyz", &[]), None);
        }
        assert_eq!(verdict("0.0.0.0", false, "/v1/cluster", &[("authorization", &token)]), None);
        assert_eq!(verdict("0.0.0.0", true, "/v1/cluster", &[("host", "kv.example.com")]), None);
    }

    #[test]
    fn a_loopback_listener_is_open_to_programs_but_not_to_foreign_pages() {
        let verdict = |headers: &[(&str, &str)]| verdict("127.0.0.1", false, "/v1/cluster", headers);
        for host in ["127.0.0.1:7400", "localhost", "n1.localhost:1", "[::1]:7400"] {
            assert_eq!(verdict(&[("host", host), ("origin", &format!("http://{host}"))]), None);
        }
        for foreign in [
            ("host", "example.com:7400"),
            ("host", "127.0.0.1.example.com"),
            ("origin", "http://example.com"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
        ] {
            assert_eq!(verdict(&[foreign]), Some(Code::Forbidden), "{foreign:?}");
            assert_eq!(verdict(&[foreign, ("authorization", &format!("Bearer {SECRET}"))]), None);
        }
        assert_eq!(
            verdict(&[("host", "localhost:7400"), ("origin", "http://localhost:3000")]),
            Some(Code::Forbidden)
        );
    }
}
