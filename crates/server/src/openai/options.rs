//! The fields that say how to sample and when to stop. Their ranges and defaults are the engine's, so a field that is
//! left out stays unset here.

use std::{collections::BTreeMap, time::Duration};

use lockstep::{Request, Sampling};

use crate::{
    body::{Body, TextOr},
    failure::Failure,
};

pub(super) fn apply(body: &Body<'_>, mut request: Request) -> Result<Request, Failure> {
    let older = body.count("max_tokens", usize::MAX)?;
    if let Some(tokens) = body.count("max_completion_tokens", usize::MAX)?.or(older) {
        request = request.max_tokens(tokens);
    }
    if let Some(seed) = seed(body)? {
        request = request.seed(seed);
    }
    if let Some(timeout) = timeout(body)? {
        request = request.timeout(timeout);
    }
    let stop = match body.get("stop")? {
        Some(TextOr::Text(stop)) => vec![stop],
        Some(TextOr::List(stops)) => stops,
        None => Vec::new(),
    };
    Ok(request
        .sampling(sampling(body)?)
        .logit_bias(body.get::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default())
        .min_tokens(body.count("min_tokens", usize::MAX)?.unwrap_or(0))
        .cache_salt(body.get::<String>("cache_salt")?.unwrap_or_default())
        .stop(stop)
        .stop_token_ids(body.get::<Vec<u32>>("stop_token_ids")?.unwrap_or_default())
        .ignore_eos(body.flag("ignore_eos")?))
}

fn sampling(body: &Body<'_>) -> Result<Sampling, Failure> {
    let mut sampling = Sampling::default();
    sampling.temperature = body.get("temperature")?;
    sampling.top_k = top_k(body)?;
    sampling.top_p = body.get("top_p")?;
    sampling.min_p = body.get("min_p")?;
    sampling.repetition_penalty = body.get("repetition_penalty")?;
    sampling.presence_penalty = body.get("presence_penalty")?;
    sampling.frequency_penalty = body.get("frequency_penalty")?;
    Ok(sampling)
}

fn timeout(body: &Body<'_>) -> Result<Option<Duration>, Failure> {
    match body.get::<f64>("timeout")? {
        Some(seconds) if seconds <= 0.0 => {
            Err(Failure::invalid("timeout", format!("timeout is {seconds}, and must be above 0 seconds")))
        }
        seconds => Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds.max(1e-9)).unwrap_or(Duration::MAX))),
    }
}

fn top_k(body: &Body<'_>) -> Result<Option<u32>, Failure> {
    match body.get::<i64>("top_k")? {
        Some(k @ ..-1) => Err(Failure::invalid("top_k", format!("top_k is {k}, and must be -1 or 0 for off, or more"))),
        k => Ok(k.map(|k| k.max(0).try_into().unwrap_or(u32::MAX))),
    }
}

/// OpenAI's seeds are signed and the engine's are not, so both readings of 64 bits are taken.
fn seed(body: &Body<'_>) -> Result<Option<u64>, Failure> {
    let bits = |json: &str| {
        let seed = json.parse().or_else(|_| json.parse().map(i64::cast_unsigned));
        seed.map_err(|_| Failure::invalid("seed", format!("seed is {json}, and must be a whole number of 64 bits")))
    };
    body.raw("seed").map(bits).transpose()
}
