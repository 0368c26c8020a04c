//! The listening socket and the server's life.

use std::{
    io,
    net::{SocketAddr, TcpListener},
};

use lockstep::Engine;

use crate::{Error, Settings};

/// A port that has been claimed and is not answering yet.
#[derive(Debug)]
pub struct Server {
    _listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Claims the port.
    pub fn bind(Settings { host, port, .. }: Settings) -> Result<Server, Error> {
        let listener = TcpListener::bind((host.as_str(), port)).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => Error::PortInUse { host, port },
            _ => Error::Bind { host, port, cause },
        })?;
        Ok(Server { address: listener.local_addr().map_err(Error::Runtime)?, _listener: listener })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests until Ctrl-C or SIGTERM.
    pub fn run(self, _engine: Engine) -> Result<(), Error> {
        Err(Error::Runtime(io::ErrorKind::Unsupported.into()))
    }
}
