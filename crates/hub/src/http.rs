//! Requests to the hub. The token goes only to the endpoint's own scheme, host and port. Every wait has a
//! limit, but a body that keeps arriving may take any time.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderValue, Response, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::names::RepoId;
use crate::url::Url;
use crate::{Error, Settings};

/// Attempts in a row that may fail without bringing a new byte.
pub(crate) const ATTEMPTS: u32 = 5;
const MAX_REDIRECTS: usize = 10;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    origin: Url,
    authorization: Option<HeaderValue>,
    stall_timeout: Duration,
    retry_pause: Duration,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Client, Error> {
        let endpoint = settings.endpoint.trim_end_matches('/').to_owned();
        let origin = Url::parse(&endpoint)
            .ok_or(Error::Setting { name: "HF_ENDPOINT", remedy: "set it to a URL such as https://huggingface.co" })?;
        let authorization = settings.token.as_deref().map(bearer).transpose()?;
        let stall_timeout = settings.stall_timeout.min(MAX_TIMEOUT);
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller to build than aws-lc")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crypto)
            .build();
        let agent = Agent::config_builder()
            .tls_config(tls)
            .proxy(settings.proxy_from_env.then(Proxy::try_from_env).flatten())
            .user_agent(concat!("lockstep/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // ureq's own rule for keeping credentials ignores the port, so redirects are followed here.
            .max_redirects(0)
            .timeout_resolve(Some(stall_timeout))
            .timeout_connect(Some(stall_timeout))
            .timeout_per_read(Some(stall_timeout))
            .timeout_per_write(Some(stall_timeout))
            .build()
            .new_agent();
        Ok(Client { agent, endpoint, origin, authorization, stall_timeout, retry_pause: settings.retry_pause })
    }

    /// One attempt at `path` under the endpoint, asking for the bytes from `offset` on.
    ///
    /// Only [`Error::Network`] is worth another attempt.
    pub fn get(&self, id: &RepoId, path: &str, offset: u64) -> Result<Response<Body>, Error> {
        let bad = |what: &str| Error::BadReply { what: what.into() };
        let mut url = Url::parse(&format!("{}/{path}", self.endpoint)).ok_or_else(|| bad("a malformed link"))?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(url.uri());
            if let Some(authorization) = self.authorization.as_ref().filter(|_| url.same_origin(&self.origin)) {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            if offset > 0 {
                request = request.header(header::RANGE, format!("bytes={offset}-"));
            }
            let response = request.call().map_err(|cause| self.failure(&url, cause))?;
            match response.status().as_u16() {
                200 | 206 => return Ok(response),
                301 | 302 | 303 | 307 | 308 => {
                    url = header_text(&response, "location")
                        .and_then(|location| url.follow(location))
                        .ok_or_else(|| bad("a redirect that is malformed or leaves HTTPS"))?;
                }
                416 if offset > 0 => return self.get(id, path, 0),
                _ => return Err(self.refusal(id, &url, &response)),
            }
        }
        Err(bad("too many redirects"))
    }

    /// Waits before the attempt that follows `failures` failed ones.
    pub fn pause(&self, failures: u32) {
        std::thread::sleep(self.retry_pause.saturating_mul(1 << failures.saturating_sub(1)));
    }

    /// Longer than a live download can go without a new byte.
    pub fn patience(&self) -> Duration {
        self.stall_timeout * (ATTEMPTS + 1)
    }

    /// The error for a reply that broke off.
    pub fn interrupted(&self, cause: impl Display) -> Error {
        self.failure(&self.origin, cause)
    }

    fn failure(&self, url: &Url, cause: impl Display) -> Error {
        let token = self.authorization.as_ref().and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        // Both texts can quote the server, which knows the token.
        let clean = |text: &str| {
            token.map_or(text.into(), |token| text.replace(token, "<token>")).replace(char::is_control, " ")
        };
        Error::Network { host: clean(url.host()), cause: clean(&cause.to_string()) }
    }

    fn refusal(&self, id: &RepoId, url: &Url, response: &Response<Body>) -> Error {
        let status = response.status().as_u16();
        // A storage host's refusal says nothing about the model, and the next attempt gets a freshly signed link.
        if !url.same_origin(&self.origin) && header_text(response, "x-error-code").is_none() {
            return self.failure(url, format_args!("HTTP status {status}"));
        }
        match (status, header_text(response, "x-error-code")) {
            (_, Some("GatedRepo")) => Error::Gated { id: id.to_string() },
            (_, Some("RevisionNotFound")) => {
                Error::NoRevision { repo: id.repo().into(), revision: id.revision().into() }
            }
            (_, Some("EntryNotFound")) => Error::BadReply { what: "a listing with a file that it lacks".into() },
            (401, None) if self.authorization.is_some() => Error::TokenRefused { id: id.to_string() },
            // The hub answers 401 for a missing model too, so as not to reveal private ones.
            (401 | 403 | 404, _) => Error::NotFound { id: id.to_string() },
            (408 | 429 | 500.., _) => self.failure(url, format_args!("HTTP status {status}")),
            _ => Error::BadReply { what: format!("HTTP status {status}") },
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or(Error::Setting { name: "the access token", remedy: "copy it again into HF_TOKEN or the token file" })?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) fn header_text<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The first byte that a `Content-Range` header announces.
pub(crate) fn range_start(content_range: &str) -> Option<u64> {
    content_range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
