//! The little URL handling that redirects and paging need. A `Url` is always absolute, and HTTP or HTTPS.

use ureq::http::Uri;

#[derive(Clone)]
pub(crate) struct Url(Uri);

impl Url {
    pub fn parse(text: &str) -> Option<Url> {
        let uri: Uri = text.parse().ok()?;
        (matches!(uri.scheme_str()?, "http" | "https") && !uri.host()?.is_empty()).then_some(Url(uri))
    }

    pub fn uri(&self) -> &Uri {
        &self.0
    }

    /// The only part fit for a message: the rest may hold a password or a signature.
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    pub fn same_origin(&self, other: &Url) -> bool {
        self.is_https() == other.is_https()
            && self.host().eq_ignore_ascii_case(other.host())
            && self.port() == other.port()
    }

    /// Where a `Location` header leads, unless it is malformed or leaves HTTPS.
    pub fn follow(&self, location: &str) -> Option<Url> {
        let (scheme, authority, path) = (self.0.scheme_str()?, self.0.authority()?, self.0.path());
        let next = Url::parse(&match location.find([':', '/', '?']).map(|at| (at, &location[at..])) {
            Some((_, rest)) if rest.starts_with(':') => location.to_owned(),
            Some((0, rest)) if rest.starts_with("//") => format!("{scheme}:{location}"),
            Some((0, rest)) if rest.starts_with('/') => format!("{scheme}://{authority}{location}"),
            Some((0, _)) => format!("{scheme}://{authority}{path}{location}"),
            _ => format!("{scheme}://{authority}{}/{location}", path.rsplit_once('/')?.0),
        })?;
        (next.is_https() || !self.is_https()).then_some(next)
    }

    fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }
}

/// A revision or a file name as one path segment. Their other characters need no escape.
pub(crate) fn segment(name: &str) -> String {
    name.replace('/', "%2F").replace('+', "%2B")
}

/// The query of the next page in a `Link` header. The rest is dropped because mirrors pass on the hub's own address.
pub(crate) fn next_page_query(link: &str) -> Option<&str> {
    let mut links = link.split('<').filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, params)| params.contains("rel=\"next\"") || params.contains("rel=next"))?;
    Some(target.split_once('?')?.1)
}
