//! LoRA adapters as PEFT saves them.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use lockstep_core::{
    Dtype, Tensor,
    adapter::{Adapter, Delta},
};
use serde_json::{Value, json};

use crate::{
    Error,
    checkpoint::{Entry, Kind},
    config::Config,
    transformers,
    views::Window,
};

pub const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// Each makes an adapter more than two matrices for each module, unless it is empty.
const VARIANTS: [&str; 13] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "fan_in_fan_out",
    "modules_to_save",
    "layer_replication",
    "trainable_token_indices",
    "target_parameters",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
];
/// Initialisations that also change the model's own weights.
const INVASIVE: [&str; 6] = ["astra", "pissa", "olora", "corda", "loftq", "lora_ga"];

/// The linear module that some outputs of a product come from.
#[derive(Clone, Debug)]
pub struct Module {
    pub(crate) name: String,
    /// Its outputs and inputs, as stored.
    shape: [usize; 2],
    /// For each of those outputs, its row in the module. It is a tensor so that it can be rearranged as one.
    pub(crate) rows: Tensor,
}

/// For each site of a graph, the module of each part.
type Sites = Vec<Vec<Option<Module>>>;

/// What adapters may change in a model.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub(crate) sites: Sites,
    pub(crate) encoder_sites: Option<Sites>,
}

/// One module's matrices, row by row, and what multiplies their product.
struct Pair {
    rank: usize,
    down: Vec<f32>,
    up: Vec<f32>,
    scale: f32,
}

impl Module {
    pub(crate) fn new(name: String, shape: [usize; 2]) -> Self {
        let index = |_: &[u8], row: usize| (row as f32).to_le_bytes().to_vec();
        let rows = Tensor::derived(Dtype::F32, [shape[0], 1], Arc::new(Vec::new()), move |bytes, row| {
            index(bytes, row).into()
        });
        Module { name, shape, rows }
    }

    fn delta(&self, Pair { rank, down, up, scale }: &Pair) -> Delta {
        let rows = self.rows.to_f32();
        let up: Vec<f32> =
            (0..*rank).flat_map(|j| rows.iter().map(move |&row| up[row as usize * rank + j] * scale)).collect();
        Delta::new(*rank, down, &up)
    }
}

impl Targets {
    /// Reads the adapter in `folder`, whose ranks may be up to `most_rank`.
    pub fn adapter(&self, folder: &Path, most_rank: usize) -> Result<Adapter, Error> {
        let missing = |file| Error::Missing {
            path: folder.join(file),
            remedy: "give a folder that PEFT saved a LoRA adapter to, as safetensors",
        };
        let config = Config::read_if_present(&folder.join(CONFIG))?.ok_or_else(|| missing(CONFIG))?;
        check_kind(&config)?;
        if !folder.join(WEIGHTS).is_file() {
            return Err(missing(WEIGHTS));
        }
        let refuse = |fault| Error::Adapter { folder: folder.into(), fault };
        let sites = self.sites.iter().chain(self.encoder_sites.iter().flatten());
        let modules: BTreeMap<_, _> = sites.flatten().flatten().map(|module| (&*module.name, module)).collect();
        // It is not mapped, since whoever trains it may write the file again at any moment.
        let path = folder.join(WEIGHTS);
        let file = Arc::new(fs::read(&path).map_err(|cause| Error::opening(&path, cause))?);
        let mut stored: BTreeMap<_, [Option<Entry>; 2]> = BTreeMap::new();
        for (name, entry) in
            transformers::entries(&path, &file, None, |range| Arc::new(Window { whole: file.clone(), range }))?
        {
            let inner = name.strip_prefix("base_model.model.").unwrap_or(&name);
            let side = |(side, end)| Some((side, inner.strip_suffix(end)?));
            let Some((side, own)) = [(0, ".lora_A.weight"), (1, ".lora_B.weight")].into_iter().find_map(side) else {
                return Err(refuse(format!("tensor {name:?} is not the lora_A or lora_B of a linear module")));
            };
            let module = transformers::usual_name(own);
            if transformers::is_beside_text(&module) && self.encoder_sites.is_none() {
                continue;
            }
            let Some((&known, _)) = modules.get_key_value(&*module) else {
                return Err(refuse(format!(
                    "it changes {module:?}, which is not one of the linear modules that this model lets adapters change"
                )));
            };
            stored.entry((known, own.to_owned())).or_default()[side] = Some(entry);
        }
        if stored.is_empty() {
            return Err(refuse("it changes nothing in the text model".into()));
        }
        let mut pairs = BTreeMap::new();
        for ((name, own), sides) in stored {
            let (rank, down, up) = matrices(modules[name], sides, most_rank).map_err(refuse)?;
            let scale = scale(&config, &own, rank)?;
            if !up.iter().all(|number| (number * scale).is_finite()) {
                return Err(refuse(format!("`lora_alpha` takes {name:?} outside the range of a 32-bit float")));
            }
            pairs.insert(name, Pair { rank, down, up, scale });
        }
        let delta =
            |part: &Option<Module>| part.as_ref().and_then(|module| Some(module.delta(pairs.get(&*module.name)?)));
        let adapter = |sites: &Sites| {
            Adapter::new(
                sites.iter().map(|parts| parts.iter().map(|part| delta(part).unwrap_or_default()).collect()).collect(),
            )
        };
        Ok(self.encoder_sites.iter().map(adapter).fold(adapter(&self.sites), Adapter::with_encoder))
    }
}

fn check_kind(config: &Config) -> Result<(), Error> {
    const SUPPORTED: &str = "plain LoRA and rsLoRA on linear modules";
    let kind: String = config.required("peft_type", Config::optional)?;
    if kind != "LORA" {
        return Err(config.unsupported(format!("an adapter of type {kind:?}"), SUPPORTED));
    }
    config.allow_only("task_type", &["CAUSAL_LM", "SEQ_2_SEQ_LM", "FEATURE_EXTRACTION"].map(Value::from))?;
    config.allow_only("bias", &[json!("none")])?;
    for key in VARIANTS {
        if config.optional::<Value>(key)?.is_some_and(|value| ![json!(false), json!([]), json!({})].contains(&value)) {
            return Err(config.unsupported(format!("`{key}`"), SUPPORTED));
        }
    }
    match config.optional::<Value>("init_lora_weights")? {
        Some(Value::String(method)) if INVASIVE.iter().any(|start| method.starts_with(start)) => {
            let supported = "adapters for the model's own weights, so have PEFT convert this one as it saves it";
            Err(config.unsupported(format!("initialisation {method:?}"), supported))
        }
        _ => Ok(()),
    }
}

/// A module's rank, and its two matrices.
fn matrices(
    module: &Module,
    sides: [Option<Entry>; 2],
    most_rank: usize,
) -> Result<(usize, Vec<f32>, Vec<f32>), String> {
    let (name, [outputs, inputs]) = (&module.name, module.shape);
    let [Some(down), Some(up)] = sides else { return Err(format!("{name:?} has only one of lora_A and lora_B")) };
    let rank = down.shape.first().copied().unwrap_or(0);
    if rank == 0 || down.shape != [rank, inputs] || up.shape != [outputs, rank] {
        let (down, up) = (&down.shape, &up.shape);
        return Err(format!(
            "{name:?} has shapes {down:?} and {up:?}, but takes {inputs} numbers to {outputs} here, so the adapter is for another model"
        ));
    }
    if rank > most_rank {
        return Err(format!("{name:?} has rank {rank}, and --max-lora-rank is {most_rank}"));
    }
    let [down, up] = [down, up].map(|entry| match entry.kind {
        Kind::Usable(dtype) => {
            Some(dtype.decode(entry.data.bytes())).filter(|numbers| numbers.iter().all(|x| x.is_finite()))
        }
        _ => None,
    });
    down.zip(up)
        .map(|(down, up)| (rank, down, up))
        .ok_or(format!("{name:?} is not all finite numbers in BF16, F16 or F32"))
}

fn scale(config: &Config, module: &str, rank: usize) -> Result<f32, Error> {
    let has_one_rank =
        config.optional::<serde_json::Map<String, Value>>("rank_pattern")?.is_none_or(|ranks| ranks.is_empty());
    if let Some(stated) = config.size("r")?.filter(|&stated| has_one_rank && stated != rank) {
        return Err(config.fault(format!("`r` is {stated}, but {module:?} has rank {rank}")));
    }
    let mut alpha = config.optional::<f64>("lora_alpha")?.unwrap_or(8.0);
    let patterns: serde_json::Map<String, Value> = config.optional("alpha_pattern")?.unwrap_or_default();
    // PEFT takes the first that matches the end of the name. They are regular expressions, though nearly always names.
    for (pattern, value) in patterns.iter().rev() {
        let name = pattern.trim_start_matches('^').replace("\\.", ".");
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let Some(own) = value.as_f64().filter(|_| is_name) else {
            return Err(
                config.unsupported(format!("`alpha_pattern` {pattern:?}"), "the names of modules, each with a number")
            );
        };
        if module == name || (!pattern.starts_with('^') && module.ends_with(&format!(".{name}"))) {
            alpha = own;
        }
    }
    Ok((alpha / if config.flag("use_rslora")? { (rank as f64).sqrt() } else { rank as f64 }) as f32)
}
