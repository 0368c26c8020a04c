//! The listening socket and the server's life. Whatever can be wrong with the settings is found before a model loads.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    panic::resume_unwind,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use futures_util::future::{pending, select_all};
use tokio::{runtime, sync::oneshot, task::spawn_blocking, time::sleep};

use crate::{Error, Model, Settings, connection, guard::Guard, media::Hosts, routes, served::Served, signals::Signals};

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
    adapter_folder: Option<std::path::PathBuf>,
    media_hosts: Hosts,
}

/// A server on its own thread. Dropping this ends its replies at once and frees its port.
#[derive(Debug)]
pub struct Background {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop = None;
        // It ends as interrupted, or has ended already with its engine.
        self.thread.take().map(JoinHandle::join);
    }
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
        let (guard, media_hosts) = (Guard::new(&settings, address.ip())?, Hosts::new(&settings.media_hosts)?);
        Ok(Server { listener, address, guard, adapter_folder: settings.adapter_folder, media_hosts })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers at once, with a 503 until `load` has returned at least one model, and then calls `ready`.
    ///
    /// Ctrl-C or SIGTERM lets the running replies finish, and a second signal returns [`Error::Interrupted`] at once.
    /// If an engine stops, so does the server, for its supervisor to start another.
    pub fn run<E: From<Error> + Send + 'static>(
        self,
        load: impl FnOnce() -> Result<Vec<Model>, E> + Send + 'static,
        ready: impl FnOnce(),
    ) -> Result<(), E> {
        self.run_until(load, ready, async |drain| {
            let mut signals = Signals::listen()?;
            signals.next().await;
            tracing::info!("stopping once the running replies have finished");
            drop(drain);
            signals.next().await;
            Ok(())
        })
    }

    /// Serves from a thread of its own until the result is dropped, for a program that has other work and its own
    /// signal handlers.
    pub fn spawn(self, models: Vec<Model>) -> Result<Background, Error> {
        let (stop, stopped) = oneshot::channel();
        let serve = move || self.run_until(|| Ok(models), || (), async |_drain| stopped.await.or(Ok(())));
        let thread = thread::Builder::new().name("lockstep-server".into()).spawn(serve).map_err(Error::Runtime)?;
        Ok(Background { stop: Some(stop), thread: Some(thread) })
    }

    /// The server drains once `control` drops its argument, and is cut short if `control` returns.
    pub(crate) fn run_until<E: From<Error> + Send + 'static>(
        self,
        load: impl FnOnce() -> Result<Vec<Model>, E> + Send + 'static,
        ready: impl FnOnce(),
        control: impl AsyncFnOnce(oneshot::Sender<()>) -> io::Result<()>,
    ) -> Result<(), E> {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(ASYNC_THREADS).thread_name("lockstep-http").enable_all();
        let (runtime, served) =
            (builder.build().map_err(Error::Runtime)?, Arc::new(Served::new(self.adapter_folder, self.media_hosts)));
        let ending = runtime.block_on(async {
            let listener = self.listener.set_nonblocking(true).and_then(|()| self.listener.try_into());
            let (listener, router) = (listener.map_err(Error::Runtime)?, routes::router(served.clone(), self.guard));
            let (drain, draining) = oneshot::channel();
            let failing = async {
                let models = spawn_blocking(load).await.unwrap_or_else(|panic| resume_unwind(panic.into_panic()))?;
                served.open(models);
                ready();
                let error = first_stopped(&served).await;
                sleep(LAST_WORDS).await;
                Err(error.into())
            };
            tokio::select! {
                // Signal handlers are in place before the first client is answered.
                biased;
                cut = control(drain) => Err(cut.map_or_else(Error::Runtime, |()| Error::Interrupted).into()),
                failure = failing => failure,
                () = connection::serve(listener, router, async { draining.await.unwrap_or(()) }) => {
                    let healthy = served.models().unwrap_or_default().iter().all(|model| model.engine.is_healthy());
                    if healthy { Ok(()) } else { Err(first_stopped(&served).await.into()) }
                }
            }
        });
        // Dropping the runtime would wait for a load, for an engine's step, and for any prompt being tokenized.
        if ending.is_err() || served.models().is_err() {
            runtime.shutdown_background();
        }
        ending
    }
}

async fn first_stopped(served: &Served) -> Error {
    let is_own = |model: &&Model| !model.is_adapter();
    let engines: Vec<_> =
        served.models().unwrap_or_default().iter().filter(is_own).map(|model| model.engine.clone()).collect();
    let stops: Vec<_> = engines.iter().map(|engine| Box::pin(engine.stopped())).collect();
    if stops.is_empty() { pending().await } else { Error::Engine(select_all(stops).await.0) }
}
