//! Authenticates an HTTP request.
//!
//! A listener that needs no token can also be reached by any web page open in a browser nearby. So
//! it refuses what a browser marks as coming from another origin, and on loopback also a foreign
//! name that has been pointed at this machine (DNS rebinding).

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use http::request::Parts;

use crate::api::{Access, Audience, Caller};
use crate::{Code, Error};

static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

pub(super) fn authenticate(access: &Access, head: &Parts) -> Result<Caller, Error> {
    let caller = access.identify(bearer_token(head));
    access.admit(caller)?;
    if caller == Caller::Anonymous {
        check_browser(access.audience(), head)?;
    }
    Ok(caller)
}

fn check_browser(audience: Audience, head: &Parts) -> Result<(), Error> {
    let host = head
        .uri
        .authority()
        .map(|authority| authority.as_str())
        .or_else(|| header_text(head, &HOST));
    let detail = if is_from_another_origin(head, host) {
        "a web page of another origin needs a token"
    } else if audience == Audience::Local && !host.is_none_or(is_local_name) {
        "the Host header names another machine: use localhost or an IP address, or send a token"
    } else {
        return Ok(());
    };
    Err(Error::new(Code::Forbidden, detail))
}

fn bearer_token(head: &Parts) -> Option<&str> {
    let value = std::str::from_utf8(head.headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_from_another_origin(head: &Parts, host: Option<&str>) -> bool {
    if let Some(origin) = header_text(head, &ORIGIN) {
        let is_same_origin = match (origin.split_once("://"), host) {
            (Some((_scheme, origin_host)), Some(host)) => origin_host.eq_ignore_ascii_case(host),
            _ => false,
        };
        return !is_same_origin;
    }
    // An image or script tag sends no Origin, so look at the fetch metadata. Following a link is
    // allowed, since the page that held the link never sees the response.
    matches!(
        header_text(head, &FETCH_SITE),
        Some("cross-site" | "same-site")
    ) && header_text(head, &FETCH_MODE) != Some("navigate")
}

/// Whether the host is one that nobody on the internet can own: an IP address, a name under
/// `localhost`, or a name without a dot.
fn is_local_name(host: &str) -> bool {
    let name = host.split_once(':').map_or(host, |(name, _port)| name);
    name.starts_with('[')
        || !name.contains('.')
        || name.ends_with(".localhost")
        || name.parse::<IpAddr>().is_ok()
}

/// A header's value. One that is not ASCII reads as a foreign name, and not as absent.
fn header_text<'a>(head: &'a Parts, name: &HeaderName) -> Option<&'a str> {
    head.headers
        .get(name)
        .map(|value| value.to_str().unwrap_or("not.ascii"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(audience: Audience, headers: &[(&str, &str)]) -> bool {
        let request = headers
            .iter()
            .fold(http::Request::get("/"), |request, (name, value)| {
                request.header(*name, *value)
            });
        check_browser(audience, &request.body(()).unwrap().into_parts().0).is_ok()
    }

    #[test]
    fn a_loopback_listener_is_open_to_programs_but_not_to_foreign_pages() {
        for host in [
            "127.0.0.1:7400",
            "localhost",
            "n1.localhost:1",
            "[::1]:7400",
        ] {
            assert!(passes(
                Audience::Local,
                &[("host", host), ("origin", &format!("http://{host}"))]
            ));
        }
        for foreign in [
            ("host", "example.com:7400"),
            ("host", "127.0.0.1.example.com"),
            ("origin", "http://example.com"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
        ] {
            assert!(!passes(Audience::Local, &[foreign]), "{foreign:?}");
            assert_eq!(passes(Audience::Anyone, &[foreign]), foreign.0 == "host");
        }
        assert!(!passes(
            Audience::Local,
            &[
                ("host", "localhost:7400"),
                ("origin", "http://localhost:3000")
            ]
        ));
    }
}
