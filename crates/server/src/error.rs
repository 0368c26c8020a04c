//! Why a server could not start, or ended early. Each message names the cause and says what to do.

use std::io;

/// A failure of the server as a whole. A request's failure goes to its client instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something else listens on the port.
    #[error("port {port} on {host} is already in use; stop the program that has it, or choose another --port")]
    PortInUse {
        /// The host, as it was given.
        host: String,
        /// The port.
        port: u16,
    },
    /// The host is not this machine, or the port is not permitted.
    #[error("cannot listen on {host}, port {port}: {cause}; check --host and --port")]
    Bind {
        /// The host, as it was given.
        host: String,
        /// The port.
        port: u16,
        /// What the system reported.
        cause: io::Error,
    },
    /// No client could send the key.
    #[error(
        "the API key must be one or more visible ASCII characters, with no spaces; choose another --api-key or LOCKSTEP_API_KEY"
    )]
    InvalidKey,
    /// No browser would send this origin.
    #[error("--allowed-origins has {0:?}, which is not an origin; write it as https://HOST[:PORT], or * for all")]
    InvalidOrigin(String),
    /// No client would send this host.
    #[error("--allowed-hosts has {0:?}, which is not a host; give a name or an address, or * for all")]
    InvalidHost(String),
    /// An entry of [`Settings::media_hosts`](crate::Settings::media_hosts) is not a host.
    #[error("--allowed-media-domains has {0:?}; write a host such as images.example or images.example:8080")]
    InvalidMediaHost(String),
    /// The system refused a thread, a socket or a signal handler.
    #[error("cannot run the server: {0}; check the process's limits on threads and open files")]
    Runtime(io::Error),
    /// The engine can serve no more.
    #[error(transparent)]
    Engine(lockstep::Error),
    /// A second signal came while replies were finishing.
    #[error("stopped by a second signal, before the running replies had finished")]
    Interrupted,
}
