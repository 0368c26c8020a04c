//! `lockstep serve`: the HTTP server. The port is claimed first, so that a clash shows before a long load.

use std::{collections::HashSet, env, path::PathBuf, time::Duration};

use clap::Args;
use lockstep_server::{Model, Server, Settings};

use crate::{
    Error,
    flags::{EngineFlags, SamplingFlags},
    logs::LogFlags,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const GPU_MEMORY_UTILIZATION: f64 = 0.9;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    engine: EngineFlags,
    /// More models, each with an engine of its own under the same flags
    #[arg(value_name = "MODEL", help_heading = None)]
    more: Vec<PathBuf>,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    logs: LogFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
struct ServerFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The key that clients must send, or several; VLLM_API_KEY is read too
    #[arg(long, value_name = "KEY", env = "LOCKSTEP_API_KEY", hide_env_values = true, num_args = 1..)]
    api_key: Vec<String>,
    /// What clients call the models: one name for each, or several for a single one [default: MODEL]
    #[arg(long, value_name = "NAME", num_args = 1..)]
    served_model_name: Vec<String>,
    /// Answer 429 once a model has this many unfinished requests beyond --max-num-seqs
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_queued_requests: usize,
    /// Web pages that may call the server, such as https://chat.example, or *; comma-separated
    #[arg(long, value_name = "ORIGINS", value_delimiter = ',')]
    allowed_origins: Vec<String>,
    /// Names that clients may reach the server by, besides loopback's, or *; comma-separated
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    /// Hosts that images may be fetched from, each with its port unless that is 80 or 443 [default: only data URLs]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', num_args = 1.., help_heading = "Images and encoders")]
    allowed_media_domains: Vec<String>,
    /// Let clients load adapters from inside this folder, and unload them, while the server runs
    #[arg(long, value_name = "DIR", help_heading = "Adapters")]
    lora_dir: Option<PathBuf>,
    /// The rest are vLLM's, for what is always so or is found from the model's files.
    #[arg(long, hide = true)]
    trust_remote_code: bool,
    #[arg(long, hide = true, value_parser = ["auto"])]
    dtype: Option<String>,
    #[arg(long, hide = true, value_parser = ["1"])]
    tensor_parallel_size: Option<String>,
    #[arg(long, hide = true)]
    enable_auto_tool_choice: bool,
    #[arg(long, hide = true)]
    tool_call_parser: Option<String>,
    #[arg(long, hide = true)]
    reasoning_parser: Option<String>,
}

impl Serve {
    pub fn execute(mut self) -> Result<(), Error> {
        let (models, _logs) = (self.named_models()?, self.logs.start());
        let ServerFlags {
            host,
            port,
            api_key,
            allowed_origins,
            allowed_hosts,
            max_queued_requests,
            lora_dir,
            allowed_media_domains,
            ..
        } = self.server;
        if let Some(folder) = lora_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::Usage(format!("--lora-dir {} is not a folder", folder.display())));
        }
        self.engine.adapters.enable_lora |= lora_dir.is_some();
        let adapters = self.engine.adapters.lora_modules.clone();
        if models.len() > 1 && (self.engine.adapters.enable_lora || !adapters.is_empty()) {
            return Err(Error::Usage("adapters are for a server with one model".into()));
        }
        // A deployment that was moved from vLLM must not come up open.
        let inherited = env::var("VLLM_API_KEY").ok().filter(|key| api_key.is_empty() && !key.is_empty());
        let api_keys: Vec<_> = api_key.into_iter().chain(inherited).collect();
        let keyless = api_keys.is_empty();
        let server = Server::bind(Settings {
            host,
            port,
            api_keys,
            allowed_origins,
            allowed_hosts,
            adapter_folder: lora_dir,
            media_hosts: allowed_media_domains,
        })?;
        let address = server.address();
        if keyless && !address.ip().to_canonical().is_loopback() {
            tracing::warn!("anyone who can reach {address} can use the model; set --api-key or LOCKSTEP_API_KEY");
        }
        tracing::info!(%address, "loading");
        allow_many_connections();
        self.engine.scheduling.request_timeout.get_or_insert(REQUEST_TIMEOUT);
        let share = self.engine.gpu_memory_utilization.get_or_insert(GPU_MEMORY_UTILIZATION);
        // One that is out of range is left for the library to refuse as it was given.
        if (0.0..=1.0).contains(share) {
            *share /= models.len() as f64;
        }
        let load = move |(path, mut names): (PathBuf, Vec<String>)| {
            let builder = self.engine.builder(&path).default_sampling(self.sampling.sampling());
            let (engine, name) =
                (builder.max_queued_requests(max_queued_requests).warm_up(true).load()?, names.remove(0));
            let info = engine.info();
            let (device, device_name, because) =
                (info.device.device.to_string(), &info.device.name, &info.device_reason);
            tracing::info!(
                model = name,
                device,
                device_name,
                because,
                max_model_len = info.max_model_len,
                kv_cache_tokens = info.kv_cache_tokens,
                speculative = info.speculative.map(tracing::field::display),
                tool_format = info.tool_format,
                "loaded"
            );
            Ok::<_, Error>(Model { engine, name, aliases: names })
        };
        let load_all = || {
            let mut models = models.into_iter().map(load).collect::<Result<Vec<_>, _>>()?;
            for (name, path) in adapters {
                let engine = models[0].engine.with_adapter(path)?;
                tracing::info!(adapter = name, "loaded");
                models.push(Model { engine, name, aliases: Vec::new() });
            }
            Ok(models)
        };
        server.run(load_all, || tracing::info!("Listening on http://{address}"))
    }

    /// Each model with its names, of which it has at least one.
    fn named_models(&self) -> Result<Vec<(PathBuf, Vec<String>)>, Error> {
        let paths: Vec<_> = [&self.engine.model].into_iter().chain(&self.more).cloned().collect();
        let names: Vec<_> = match &self.server.served_model_name[..] {
            [] => paths.iter().map(|path| vec![path.display().to_string()]).collect(),
            names if paths.len() == 1 => vec![names.to_vec()],
            names if names.len() == paths.len() => names.iter().map(|name| vec![name.clone()]).collect(),
            names => {
                return Err(Error::Usage(format!(
                    "--served-model-name has {} names for {} models; give one for each",
                    names.len(),
                    paths.len()
                )));
            }
        };
        let mut seen = HashSet::new();
        let adapters = self.engine.adapters.lora_modules.iter().map(|(name, _)| name);
        match names.iter().flatten().chain(adapters).find(|name| name.is_empty() || !seen.insert(*name)) {
            Some(name) => Err(Error::Usage(format!(
                "the name {name:?} is empty or used twice; give each model its own --served-model-name, and each adapter its own name"
            ))),
            None => Ok(paths.into_iter().zip(names).collect()),
        }
    }
}

/// The usual soft limit of 1,024 open files is fewer than the queue holds.
fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        // macOS refuses a limit that is not finite, and then the old one stands.
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    }
}
