//! `/metrics`, in Prometheus's text format. What vLLM also reports has vLLM's name, for its dashboards and routers.

use std::{fmt::Display, sync::Arc};

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use lockstep::{EngineInfo, FinishReason, Histogram, Stats};

use crate::served::Served;

const FINISH_REASONS: [(&str, &[FinishReason]); 4] = [
    ("stop", &[FinishReason::Stop, FinishReason::ToolCalls]),
    ("length", &[FinishReason::Length]),
    ("abort", &[FinishReason::Cancelled]),
    ("timeout", &[FinishReason::Timeout]),
];
/// The page size in `vllm:cache_config_info`, which llm-d's router sizes its prefix index by.
const BLOCK_TOKENS: usize = 16;

/// A name, its help, and how to read it.
type Metric<T> = (&'static str, &'static str, fn(&Model) -> T);

const GAUGES: [Metric<f64>; 3] = [
    ("vllm:num_requests_running", "Requests being worked on.", |m| m.stats.running as f64),
    ("vllm:num_requests_waiting", "Requests waiting for room.", |m| m.stats.waiting as f64),
    ("vllm:kv_cache_usage_perc", "The share of the KV cache that requests hold, from 0 to 1.", |m| {
        m.stats.kv_cache_tokens_used as f64 / m.info.kv_cache_tokens as f64
    }),
];

const COUNTERS: [Metric<u64>; 14] = [
    ("vllm:prompt_tokens_total", "Tokens in finished prompts.", |m| m.stats.prompt_tokens),
    ("vllm:generation_tokens_total", "Tokens generated.", |m| m.stats.generated_tokens),
    ("vllm:num_preemptions_total", "Times that a request gave up its pages.", |m| m.stats.preemptions),
    ("vllm:prefix_cache_queries_total", "Prompt tokens looked up.", |m| m.stats.prefix_cache_queries),
    ("vllm:prefix_cache_hits_total", "Prompt tokens found.", |m| m.stats.prefix_cache_hits),
    ("vllm:spec_decode_num_drafts_total", "Times that a request had guesses in a step.", |m| m.stats.drafts),
    ("vllm:spec_decode_num_draft_tokens_total", "Tokens guessed.", |m| m.stats.draft_tokens),
    ("vllm:spec_decode_num_accepted_tokens_total", "Guesses that were right.", |m| m.stats.accepted_draft_tokens),
    ("lockstep:encoded_inputs_total", "Tiles and texts that the encoder finished.", |m| m.stats.encoded_inputs),
    ("lockstep:encoder_batches_total", "The batches that they were in.", |m| m.stats.encoder_batches),
    ("lockstep:encoder_cache_hits_total", "Inputs that came from its cache.", |m| m.stats.encoder_cache_hits),
    ("lockstep:swapped_in_tokens_total", "Tokens brought back from swap.", |m| m.stats.swapped_in_tokens),
    ("lockstep:swap_errors_total", "Failed or damaged reads and writes of the swap file.", |m| m.stats.swap_errors),
    ("lockstep:device_faults_total", "Times that the device failed.", |m| m.stats.device_faults),
];

const HISTOGRAMS: [Metric<Histogram>; 4] = [
    ("vllm:time_to_first_token_seconds", "From a request to its first token.", |m| m.stats.time_to_first_token.clone()),
    ("vllm:inter_token_latency_seconds", "From one token to the next.", |m| m.stats.time_between_tokens.clone()),
    ("vllm:e2e_request_latency_seconds", "From a request to its finish.", |m| m.stats.request_time.clone()),
    ("vllm:request_queue_time_seconds", "From a request to its first step.", |m| m.stats.queue_time.clone()),
];

struct Model {
    label: String,
    info: EngineInfo,
    stats: Stats,
}

pub(crate) async fn scrape(State(served): State<Arc<Served>>) -> impl IntoResponse {
    let read = |crate::Model { engine, name, .. }: &_| {
        let name = name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        Model { label: format!(r#"model_name="{name}""#), info: engine.info().clone(), stats: engine.stats() }
    };
    let models: Vec<_> =
        served.models().unwrap_or_default().iter().filter(|model| !model.is_adapter()).map(read).collect();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render(&models))
}

fn render(models: &[Model]) -> String {
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: &dyn Fn(&Model) -> String| {
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        text.extend(models.iter().map(samples));
    };
    for (name, help, read) in GAUGES {
        family(name, "gauge", help, &|model| model.sample(name, "", read(model)));
    }
    for (name, help, read) in COUNTERS {
        family(name, "counter", help, &|model| model.sample(name, "", read(model)));
    }
    let name = "vllm:request_success_total";
    family(name, "counter", "Requests that ended without an error.", &|model| {
        let sample = |(word, reasons): (_, &[_])| {
            let count: u64 = reasons.iter().map(|&reason| model.stats.finished(reason)).sum();
            model.sample(name, &format!(r#",finished_reason="{word}""#), count)
        };
        FINISH_REASONS.map(sample).concat()
    });
    let name = "vllm:cache_config_info";
    family(name, "gauge", "The size of the KV cache.", &|model| {
        let blocks = model.info.kv_cache_tokens / BLOCK_TOKENS;
        model.sample(name, &format!(r#",block_size="{BLOCK_TOKENS}",num_gpu_blocks="{blocks}""#), 1)
    });
    for (name, help, read) in HISTOGRAMS {
        family(name, "histogram", help, &|model| model.histogram(name, &read(model)));
    }
    text
}

impl Model {
    fn sample(&self, name: &str, more_labels: &str, value: impl Display) -> String {
        format!("{name}{{{}{more_labels}}} {value}\n", self.label)
    }

    fn histogram(&self, name: &str, histogram: &Histogram) -> String {
        let buckets = histogram.buckets().map(|(bound, count)| {
            let bound = if bound.is_finite() { format!("{bound:?}") } else { "+Inf".into() };
            self.sample(&format!("{name}_bucket"), &format!(r#",le="{bound}""#), count)
        });
        let count = self.sample(&format!("{name}_count"), "", histogram.count());
        buckets.chain([count, self.sample(&format!("{name}_sum"), "", histogram.sum().as_secs_f64())]).collect()
    }
}
