//! Names that become parts of paths and URLs. A value of one of these types cannot lead out of its folder on
//! any system, whether it came from the user, the server or the cache.

use std::fmt;

use crate::Error;

/// A repository, a revision in it, and perhaps one of its GGUF models.
#[derive(Debug, PartialEq)]
pub(crate) struct RepoId {
    repo: String,
    revision: String,
    quant: Option<String>,
}

impl RepoId {
    pub fn parse(text: &str) -> Result<RepoId, Error> {
        let (repo, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (repo, quant) = repo.split_once(':').map_or((repo, None), |(repo, quant)| (repo, Some(quant)));
        let repo_ok =
            quant.is_none_or(is_file_name) && repo.splitn(2, '/').all(is_repo_part) && !repo.ends_with(".git");
        if repo_ok && revision.len() <= 200 && revision.split('/').all(is_file_name) {
            Ok(RepoId { repo: repo.into(), revision: revision.into(), quant: quant.map(String::from) })
        } else {
            Err(Error::MalformedId { id: text.into() })
        }
    }

    pub fn repo(&self) -> &str {
        &self.repo
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn quant(&self) -> Option<&str> {
        self.quant.as_deref()
    }

    /// The commit, if the revision is one and so needs no resolving.
    pub fn pinned(&self) -> Option<Commit> {
        Commit::parse(&self.revision)
    }

    /// The repository's folder in the cache. Parts never hold `--`, so no two repositories share one.
    pub fn folder(&self) -> String {
        format!("models--{}", self.repo.replace('/', "--"))
    }
}

impl fmt::Display for RepoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repo)?;
        self.quant().map_or(Ok(()), |quant| write!(f, ":{quant}"))?;
        if self.revision == "main" { Ok(()) } else { write!(f, "@{}", self.revision) }
    }
}

/// A full commit hash.
#[derive(Debug, PartialEq)]
pub(crate) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Commit> {
        is_hex(text, 40).then(|| Commit(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Whether `text` is exactly `digits` lower-case hexadecimal digits.
pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `text` names an ordinary entry directly inside a folder.
pub(crate) fn is_file_name(text: &str) -> bool {
    is_plain(text, 200, b"-._+") && !is_windows_device(text)
}

fn is_repo_part(text: &str) -> bool {
    is_plain(text, 96, b"-._") && !text.contains("--")
}

fn is_plain(text: &str, longest: usize, punctuation: &[u8]) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
        && !text.starts_with(['.', '-'])
        && !text.ends_with(['.', '-'])
        && !text.contains("..")
}

/// Windows opens a device for these names in every folder and with any extension.
fn is_windows_device(text: &str) -> bool {
    let stem = text.split('.').next().unwrap_or(text).to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    )
}
