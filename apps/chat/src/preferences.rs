//! What the user has chosen for the whole app.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    /// Loaded at start-up.
    pub model: Option<String>,
    /// As `--device` has it.
    pub device: String,
    pub exact: bool,
    pub theme: Theme,
    pub zoom: f32,
    pub share: bool,
    pub port: u16,
    pub use_remote: bool,
    pub remote: Remote,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Theme {
    #[default]
    System,
    Light,
    Dark,
}

/// An OpenAI-compatible server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remote {
    pub url: String,
    pub model: String,
    pub key: String,
    pub remember_key: bool,
}

impl Default for Preferences {
    fn default() -> Self {
        Preferences {
            model: None,
            device: "auto".into(),
            exact: false,
            theme: Theme::System,
            zoom: 1.0,
            share: false,
            port: 8000,
            use_remote: false,
            remote: Remote::default(),
        }
    }
}

impl Preferences {
    /// What may be written to disk.
    pub fn to_keep(&self) -> Self {
        let mut kept = self.clone();
        if !kept.remote.remember_key {
            kept.remote.key.clear();
        }
        kept
    }
}
