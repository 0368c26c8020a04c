//! Accepts connections, and closes those whose clients have stopped taking part.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Sleep, sleep},
};

/// For the next request's headers. It outlasts the idle connections in routers' pools, so that they close first.
const IDLE: Duration = Duration::from_secs(120);
/// For a client to send more of a body, or to read more of an answer.
pub(crate) const STALL: Duration = Duration::from_secs(60);
/// Closing a socket with unread bytes resets it, and the client would lose the answer that says why.
const LINGER: Duration = Duration::from_secs(1);

/// Serves until `drain` completes, then closes the port and waits for the answers in progress.
pub(crate) async fn serve(listener: TcpListener, router: Router, drain: impl Future<Output = ()>) {
    let (mut drain, connections, mut http) = (pin!(drain), GracefulShutdown::new(), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE);
    loop {
        let stream = tokio::select! {
            biased;
            () = &mut drain => break,
            stream = accept(&listener) => stream,
        };
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(Socket::new(stream)), service)));
    }
    drop(listener);
    connections.shutdown().await;
}

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        // A token is a small write, which Nagle's algorithm would hold until the one before was acknowledged.
        match listener.accept().await.map(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(Ok(stream)) => return stream,
            Ok(Err(_closed_already)) => {}
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// A stream whose writes time out, and which reads to its end before it closes.
pub(crate) struct Socket<S> {
    stream: S,
    stalled: Option<Pin<Box<Sleep>>>,
    lingering: Option<Pin<Box<Sleep>>>,
}

impl<S> Socket<S> {
    pub fn new(stream: S) -> Self {
        Socket { stream, stalled: None, lingering: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(context, bytes) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(STALL))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Socket { stream, lingering, .. } = &mut *self;
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let (timer, mut bytes) = (lingering.get_or_insert_with(|| Box::pin(sleep(LINGER))), [0; 8192]);
        while timer.as_mut().poll(context).is_pending() {
            let mut unread = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut unread))?;
            if unread.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
