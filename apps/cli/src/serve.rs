//! `lockstep serve`: the HTTP server. The port is claimed first, so that a clash shows before a long load.

use std::time::Duration;

use clap::Args;
use lockstep_server::{Server, Settings};

use crate::{
    Error,
    flags::{EngineFlags, SamplingFlags},
    output::note,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The bearer token that clients must send
    #[arg(long, value_name = "KEY", env = "LOCKSTEP_API_KEY", hide_env_values = true, allow_hyphen_values = true)]
    api_key: Option<String>,
    /// What clients call the model [default: MODEL]
    #[arg(long, value_name = "NAME")]
    served_model_name: Option<String>,
    /// Web pages that may call the server, such as https://chat.example, or *; comma-separated
    #[arg(long, value_name = "ORIGINS", value_delimiter = ',')]
    allowed_origins: Vec<String>,
    /// Names that clients may reach the server by, besides loopback's, or *; comma-separated
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Serve {
    pub fn execute(self) -> Result<(), Error> {
        let Serve { host, port, api_key, served_model_name, allowed_origins, allowed_hosts, mut engine, sampling } =
            self;
        let keyless = api_key.is_none();
        let server = Server::bind(Settings { host, port, api_key, served_model_name, allowed_origins, allowed_hosts })?;
        let address = server.address();
        if keyless && !address.ip().to_canonical().is_loopback() {
            note(format_args!(
                "warning: anyone who can reach {address} can use the model; set --api-key or LOCKSTEP_API_KEY"
            ));
        }
        engine.scheduling.request_timeout.get_or_insert(REQUEST_TIMEOUT);
        let engine = engine.load(sampling.sampling())?;
        note(format_args!("Listening on http://{address}"));
        Ok(server.run(engine)?)
    }
}
