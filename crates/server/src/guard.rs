//! Decides who is answered, from the headers alone and before any body is read.
//!
//! A browser lets any page post to loopback, and a page whose name is re-pointed there can read the answer too. The
//! first is caught by its `Origin` and the second by its `Host`.

use std::{fmt, net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::{
    Error, Settings,
    failure::{Failure, Kind},
    routes::KEYLESS,
};

const ANY: &str = "*";

pub(crate) struct Guard {
    keys: Vec<String>,
    origins: Vec<String>,
    hosts: Vec<String>,
    on_loopback: bool,
    hosts_given: bool,
}

/// The middleware around every route.
pub(crate) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (headers, is_keyless) = (request.headers(), KEYLESS.contains(&request.uri().path()));
    if let Err(failure) = guard.check_host(headers, is_keyless).and_then(|()| guard.check_origin(headers)) {
        return failure.into_response();
    }
    let origin = headers.get(header::ORIGIN).cloned();
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        // Browsers send no key with a preflight.
        preflight(headers)
    } else if is_keyless || guard.has_key(headers) {
        next.run(request).await
    } else {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
        ([(header::WWW_AUTHENTICATE, "Bearer")], Failure::new(Kind::WrongKey, message)).into_response()
    };
    response.headers_mut().append(header::VARY, HeaderValue::from_static("origin"));
    if let Some(origin) = origin {
        let exposed = HeaderValue::from_static("retry-after, x-request-id");
        response
            .headers_mut()
            .extend([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin), (header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed)]);
    }
    response
}

fn preflight(headers: &HeaderMap) -> Response {
    let granted = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
        (HeaderName::from_static("access-control-allow-private-network"), "true"),
    ];
    // A wildcard would not cover `Authorization`.
    let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    (StatusCode::NO_CONTENT, granted, asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]), ())
        .into_response()
}

impl Guard {
    pub fn new(settings: &Settings, bound: IpAddr) -> Result<Self, Error> {
        let keys = settings.api_keys.clone();
        if keys.iter().any(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::InvalidKey);
        }
        let origins = settings.allowed_origins.iter();
        let origins = origins.map(|given| origin_of(given).ok_or_else(|| Error::InvalidOrigin(given.clone())));
        let hosts = settings.allowed_hosts.iter();
        let hosts = hosts.map(|given| host_of(given).ok_or_else(|| Error::InvalidHost(given.clone())));
        Ok(Guard {
            keys,
            origins: origins.collect::<Result<_, _>>()?,
            hosts: hosts.chain(host_of(&settings.host).filter(|host| host != ANY).map(Ok)).collect::<Result<_, _>>()?,
            on_loopback: bound.to_canonical().is_loopback(),
            hosts_given: !settings.allowed_hosts.is_empty(),
        })
    }

    /// Beyond loopback only a list that was given counts, and not for probes, which come by the machine's address.
    pub fn check_host(&self, headers: &HeaderMap, is_probe: bool) -> Result<(), Failure> {
        let checked = self.on_loopback || (self.hosts_given && !is_probe);
        let known = |host: String| is_loopback(&host) || lists(&self.hosts, &host);
        match texts(headers, header::HOST).find(|host| checked && !host_of(host).is_some_and(known)) {
            Some(host) => {
                let message = format!("the host {host:?} is not allowed; use localhost, or add it to --allowed-hosts");
                Err(Failure::new(Kind::ForeignHost, message))
            }
            None => Ok(()),
        }
    }

    fn check_origin(&self, headers: &HeaderMap) -> Result<(), Failure> {
        // Under any other name, a page that seems to be the server's own may be a re-pointed one.
        let own = texts(headers, header::HOST).find(|host| host_of(host).is_some_and(|host| is_loopback(&host)));
        let own = own.map(|host| format!("http://{host}"));
        let foreign = |origin: &String| own.as_ref() != Some(origin) && !lists(&self.origins, origin);
        match texts(headers, header::ORIGIN).find(foreign) {
            Some(origin) => {
                let message = format!("the origin {origin:?} is not allowed; add it to --allowed-origins");
                Err(Failure::new(Kind::ForeignOrigin, message))
            }
            None => Ok(()),
        }
    }

    fn has_key(&self, headers: &HeaderMap) -> bool {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = text("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let mut given = bearer.map(|(_, token)| token.trim_start()).into_iter().chain(text("x-api-key"));
        self.keys.is_empty()
            || given.any(|given| self.keys.iter().any(|key| given.as_bytes().ct_eq(key.as_bytes()).into()))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("origins", &self.origins).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

fn texts(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn lists(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|entry| entry == ANY || entry.eq_ignore_ascii_case(name))
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// A name or an address, without its port or brackets.
fn host_of(text: &str) -> Option<String> {
    if text == ANY || text.parse::<IpAddr>().is_ok() {
        return Some(text.into());
    }
    let authority: Authority = text.parse().ok().filter(|_| !text.contains(['@', '*', ',']))?;
    Some(authority.host().trim_matches(['[', ']']).into())
}

/// An origin as a browser would write it.
fn origin_of(text: &str) -> Option<String> {
    if text == ANY {
        return Some(text.into());
    }
    let (scheme, authority) = text.trim_end_matches('/').split_once("://")?;
    let authority = match scheme {
        "http" => authority.trim_end_matches(":80"),
        "https" => authority.trim_end_matches(":443"),
        _ => authority,
    };
    host_of(authority).filter(|host| host != ANY).map(|_| format!("{scheme}://{authority}"))
}
