//! Where a request's images come from: its own body, or a host that the operator has named. Never a file.
//!
//! Redirects are not followed and no proxy is used, so the host that is checked is the only one that is reached.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine as _, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use lockstep::{Engine, Image};
use ureq::{
    Agent,
    http::{Uri, uri::Authority},
    tls::{RootCerts, TlsConfig},
};

use crate::{Error, failure::Failure, intake::MAX_IMAGE_BODY_BYTES};

/// For all the images of a request.
const FETCH_WITHIN: Duration = Duration::from_secs(10);

/// The hosts that images may be fetched from. One with no port allows the usual one of each scheme.
#[derive(Debug, Default)]
pub(crate) struct Hosts(Vec<Authority>);

impl Hosts {
    pub fn new(names: &[String]) -> Result<Self, Error> {
        let host = |name: &String| {
            name.parse().ok().filter(|_| !name.contains(['@', '*'])).ok_or(Error::InvalidMediaHost(name.clone()))
        };
        names.iter().map(host).collect::<Result<_, _>>().map(Hosts)
    }

    fn allow(&self, url: &Uri) -> bool {
        let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
        let is_named = |given: &Authority, known: &Authority| {
            given.host().eq_ignore_ascii_case(known.host())
                && given.port_u16().unwrap_or(usual) == known.port_u16().unwrap_or(usual)
        };
        url.authority()
            .is_some_and(|given| !given.as_str().contains('@') && self.0.iter().any(|known| is_named(given, known)))
    }
}

/// Reads the images of one request, and counts each before it does any work for it.
pub(crate) struct Media {
    hosts: Arc<Hosts>,
    most: usize,
    count: Cell<usize>,
    fetched_bytes: Cell<usize>,
    deadline: Instant,
}

impl Media {
    pub fn new(hosts: &Arc<Hosts>, engine: &Engine) -> Self {
        let (count, fetched_bytes) = Default::default();
        Media {
            hosts: hosts.clone(),
            most: engine.info().max_images,
            count,
            fetched_bytes,
            deadline: Instant::now() + FETCH_WITHIN,
        }
    }

    pub fn at_url(&self, url: &str, path: &str) -> Result<Image, Failure> {
        if let Some(rest) = url.strip_prefix("data:") {
            let data = rest.split_once(";base64,").ok_or_else(|| refusal(path, "a data URL must be base64"))?.1;
            return self.in_base64(data, path);
        }
        self.admit(path)?;
        match url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
            Some(url) if self.hosts.allow(&url) => image(self.fetch(url).map_err(|cause| refusal(path, cause))?, path),
            Some(_) => Err(refusal(path, "its host is not in the server's --allowed-media-domains; send a data URL")),
            None => Err(refusal(path, "it must be a data URL, such as data:image/png;base64,…")),
        }
    }

    pub fn in_base64(&self, data: &str, path: &str) -> Result<Image, Failure> {
        self.admit(path)?;
        let data: Vec<u8> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        image(BASE64.decode(data).map_err(|cause| refusal(path, format!("it is not base64 ({cause})")))?, path)
    }

    fn admit(&self, path: &str) -> Result<(), Failure> {
        match self.most {
            0 => Err(Failure::unsupported(path, "this model reads no images, or is served with --max-images 0")),
            most if self.count.replace(self.count.get() + 1) < most => Ok(()),
            most => Err(refusal(path, format!("a request may have at most {most} images or frames"))),
        }
    }

    fn fetch(&self, url: Uri) -> Result<Vec<u8>, String> {
        #[allow(deprecated, reason = "ring is what model downloads use, and is far smaller to build than aws-lc")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(crypto);
        let config =
            Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0).http_status_as_error(false);
        let agent =
            config.timeout_global(Some(self.deadline.saturating_duration_since(Instant::now()))).build().new_agent();
        let failed = |cause| match cause {
            ureq::Error::BodyExceedsLimit(_) => {
                format!("the images to fetch are over {} MiB", MAX_IMAGE_BODY_BYTES >> 20)
            }
            ureq::Error::Timeout(_) => format!("the images were not fetched within {} s", FETCH_WITHIN.as_secs()),
            other => format!("it could not be fetched ({other})"),
        };
        let mut response = agent.get(url).call().map_err(failed)?;
        if response.status() != 200 {
            return Err(format!("its host answered {}, and only 200 will do", response.status().as_u16()));
        }
        let room = MAX_IMAGE_BODY_BYTES.saturating_sub(self.fetched_bytes.get());
        let bytes = response.body_mut().with_config().limit(room as u64).read_to_vec().map_err(failed)?;
        self.fetched_bytes.update(|before| before + bytes.len());
        Ok(bytes)
    }
}

fn image(bytes: Vec<u8>, path: &str) -> Result<Image, Failure> {
    Image::new(bytes).map_err(|cause| refusal(path, cause))
}

fn refusal(path: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::invalid(path, format!("{path} cannot be used: {cause}"))
}
