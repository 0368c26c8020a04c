//! Where the hub and the cache are. Variables have the meaning and the precedence that `huggingface_hub` gives
//! them, except that an empty one counts as unset.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::Error;

/// Everything that a [`Hub`](crate::Hub) depends on. Not `Debug`, so that the token cannot reach a log.
#[derive(Clone)]
pub struct Settings {
    /// The folder that holds the `models--*` folders.
    pub cache: PathBuf,
    /// The hub's URL.
    pub endpoint: String,
    /// The access token, sent to the endpoint only.
    pub token: Option<String>,
    /// Never use the network.
    pub offline: bool,
    /// Use the proxy that `HTTPS_PROXY` and its relatives name.
    pub proxy_from_env: bool,
    /// How long a connection may stay silent before it is given up.
    pub stall_timeout: Duration,
    /// The pause before the first retry. Each further retry waits twice as long.
    pub retry_pause: Duration,
}

/// Looks up an environment variable.
pub(crate) type Vars<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl Settings {
    /// Anonymous, direct access to `endpoint`, cached in `cache`.
    pub fn new(cache: impl Into<PathBuf>, endpoint: impl Into<String>) -> Settings {
        Settings {
            cache: cache.into(),
            endpoint: endpoint.into(),
            token: None,
            offline: false,
            proxy_from_env: false,
            stall_timeout: Duration::from_secs(20),
            retry_pause: Duration::from_millis(250),
        }
    }

    pub(crate) fn from_vars(vars: Vars<'_>, home: Option<PathBuf>) -> Result<Settings, Error> {
        let raw = |name: &str| vars(name).filter(|value| !value.is_empty());
        let text = |name: &str| raw(name).map(|value| value.to_string_lossy().trim().to_owned());
        let path = |name: &str| raw(name).map(|value| expand_path(value, vars, home.as_ref()));

        let hf_home = path("HF_HOME")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface")))
            .or_else(|| Some(home.as_ref()?.join(".cache").join("huggingface")));
        let cache = path("HF_HUB_CACHE")
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(hf_home.as_ref()?.join("hub")))
            .ok_or(Error::Setting { name: "the home folder", remedy: "set HF_HOME to a folder for downloads" })?;
        let mut settings = Settings::new(cache, text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()));

        if !is_true(text("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
            let file = path("HF_TOKEN_PATH").or_else(|| Some(hf_home?.join("token")));
            settings.token = (text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")))
                .filter(|token| !token.is_empty())
                .or_else(|| Some(fs::read_to_string(file?).ok()?.trim().to_owned()))
                .filter(|token| !token.is_empty());
        }
        settings.offline = is_true(text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")));
        if let Some(seconds) = text("HF_HUB_DOWNLOAD_TIMEOUT") {
            let remedy = "set it to a whole number of seconds";
            let seconds: u64 = seconds.parse().or(Err(Error::Setting { name: "HF_HUB_DOWNLOAD_TIMEOUT", remedy }))?;
            settings.stall_timeout = Duration::from_secs(seconds.clamp(1, 3600));
        }
        Ok(settings)
    }
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(value.to_ascii_uppercase().as_str(), "1" | "ON" | "YES" | "TRUE"))
}

/// Expands `~` and variables, which service files and container settings pass on unexpanded.
fn expand_path(value: OsString, vars: Vars<'_>, home: Option<&PathBuf>) -> PathBuf {
    let path = PathBuf::from(value.to_str().map(|text| expand_vars(text, vars)).unwrap_or(value));
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

/// Replaces `$NAME` and `${NAME}`. Unset variables stay as they are written.
pub(crate) fn expand_vars(text: &str, vars: Vars<'_>) -> OsString {
    let mut pieces = text.split('$');
    let mut expanded = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let bare_end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(bare_end));
        match vars(name) {
            Some(value) => expanded.extend([value, rest.into()]),
            None => expanded.push(format!("${piece}")),
        }
    }
    expanded
}
