//! What an operator chooses.

/// Where a [`Server`](crate::Server) listens, and whom it answers.
#[derive(Clone, Debug)]
pub struct Settings {
    /// An address of this machine, or a name for one.
    pub host: String,
    /// 0 takes any free port, which [`Server::address`](crate::Server::address) reports.
    pub port: u16,
    /// If there are any, every route but `/health` and `/metrics` needs one of them.
    pub api_keys: Vec<String>,
    /// Web pages that may call the server, such as `https://chat.example`, or `*` for all.
    pub allowed_origins: Vec<String>,
    /// Names that clients may reach the server by, besides loopback's, or `*` for all.
    pub allowed_hosts: Vec<String>,
    /// If present, clients may load adapters for the first model from inside this folder, and unload any.
    pub adapter_folder: Option<std::path::PathBuf>,
    /// Hosts that images may be fetched from, each with its port unless that is the usual one.
    pub media_hosts: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            host: "127.0.0.1".into(),
            port: 8000,
            api_keys: Vec::new(),
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            adapter_folder: None,
            media_hosts: Vec::new(),
        }
    }
}
