//! The listening socket and the server's life. Whatever can be wrong with the settings is found before a model loads.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    time::Duration,
};

use axum::serve::{Listener, ListenerExt};
use lockstep::Engine;
use tokio::{net::TcpStream, runtime, sync::oneshot, time::sleep};

use crate::{Error, Settings, guard::Guard, routes, served::Served, signals::Signals};

/// These only move bytes, and the cores belong to the engine.
const ASYNC_THREADS: usize = 2;
/// Once the engine has stopped, clients get this long to read their errors.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A port that has been claimed. Clients that connect wait until [`run`](Self::run).
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
    served_model_name: Option<String>,
}

impl Server {
    /// Checks the settings and claims the port.
    pub fn bind(settings: Settings) -> Result<Server, Error> {
        let (host, port) = (settings.host.clone(), settings.port);
        let listener = TcpListener::bind((host.trim_matches(['[', ']']), port));
        let listener = listener.map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => Error::PortInUse { host, port },
            _ => Error::Bind { host, port, cause },
        })?;
        let address = listener.local_addr().map_err(Error::Runtime)?;
        let guard = Guard::new(&settings, address.ip())?;
        Ok(Server { listener, address, guard, served_model_name: settings.served_model_name })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests until Ctrl-C or SIGTERM, and then lets the running replies finish. A second signal returns
    /// [`Error::Interrupted`] at once. If the engine stops, so does the server, for its supervisor to start another.
    pub fn run(self, engine: Engine) -> Result<(), Error> {
        self.run_until(engine, async |drain| {
            let mut signals = Signals::listen()?;
            signals.next().await;
            drop(drain);
            signals.next().await;
            Ok(())
        })
    }

    /// The server drains once `control` drops its argument, and is cut short if `control` returns.
    pub(crate) fn run_until(
        self,
        engine: Engine,
        control: impl AsyncFnOnce(oneshot::Sender<()>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(ASYNC_THREADS).thread_name("lockstep-http").enable_all();
        let runtime = builder.build().map_err(Error::Runtime)?;
        let router = routes::router(Served::new(engine.clone(), self.served_model_name), self.guard);
        let ending = runtime.block_on(async {
            let (drain, draining) = oneshot::channel();
            let server = axum::serve(undelayed(self.listener).map_err(Error::Runtime)?, router);
            let stopping = async {
                let error = engine.stopped().await;
                sleep(LAST_WORDS).await;
                error
            };
            tokio::select! {
                // Signal handlers are in place before the first client is answered.
                biased;
                cut = control(drain) => Err(cut.map_or_else(Error::Runtime, |()| Error::Interrupted)),
                error = stopping => Err(Error::Engine(error)),
                drained = server.with_graceful_shutdown(async { draining.await.unwrap_or(()) }) => match drained {
                    Ok(()) if !engine.is_healthy() => Err(Error::Engine(engine.stopped().await)),
                    drained => drained.map_err(Error::Runtime),
                }
            }
        });
        // Dropping the runtime would wait for the engine's step, and for any prompt being tokenized.
        if ending.is_err() {
            runtime.shutdown_background();
        }
        ending
    }
}

/// A token is a small write, which Nagle's algorithm would hold until the one before was acknowledged.
pub(crate) fn undelayed(listener: TcpListener) -> io::Result<impl Listener<Io = TcpStream, Addr = SocketAddr>> {
    listener.set_nonblocking(true)?;
    Ok(tokio::net::TcpListener::from_std(listener)?.tap_io(|connection| {
        // This fails only on a connection that is already closed.
        connection.set_nodelay(true).ok();
    }))
}
