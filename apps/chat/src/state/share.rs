//! Serving the loaded model to other programs on this computer.

use lockstep::Engine;
use lockstep_server::{Background, Model, Server, Settings};

#[derive(Default)]
pub struct Share {
    port: u16,
    /// With its base URL, or why it did not start.
    server: Option<Result<(Background, String), String>>,
}

impl Share {
    /// Serves `engine` on `port`, or nothing. Call it with none between two engines.
    pub fn follow(&mut self, engine: Option<&Engine>, port: u16) {
        if std::mem::replace(&mut self.port, port) != port || engine.is_none() {
            self.server = None;
        }
        if let (Some(engine), None) = (engine, &self.server) {
            let started = start(engine, port).map_err(|error| match error {
                lockstep_server::Error::PortInUse { .. } => {
                    format!("Another program is using port {port}. Choose another.")
                }
                other => other.to_string(),
            });
            self.server = Some(started);
        }
    }

    pub fn url(&self) -> Option<Result<&str, &str>> {
        self.server.as_ref().map(|started| started.as_ref().map(|(_, url)| &**url).map_err(String::as_str))
    }
}

fn start(engine: &Engine, port: u16) -> Result<(Background, String), lockstep_server::Error> {
    let server = Server::bind(Settings { port, ..Settings::default() })?;
    let url = format!("http://{}/v1", server.address());
    let model = Model { engine: engine.clone(), name: engine.info().model.clone(), aliases: Vec::new() };
    Ok((server.spawn(vec![model])?, url))
}
