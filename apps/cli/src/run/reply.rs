//! Streams one reply to standard output, and any thinking to standard error. Then it says on standard error how it ended and how fast it came.

use std::{
    mem::take,
    time::{Duration, Instant},
};

use lockstep::{Event, Finish, FinishReason, Message, Reply};

use super::{Speaker, interrupt::Interrupt};
use crate::{Error, output, progress::Progress, receipt::Receipt};

/// A reply as far as it has come.
pub struct Said {
    pub text: String,
    pub reason: FinishReason,
}

/// When the first and the latest token came, counted from the request.
#[derive(Clone, Copy)]
struct Arrivals {
    first: Duration,
    last: Duration,
}

/// Each token is added to `receipt`.
pub fn stream(
    speaker: &Speaker,
    turns: &[Message],
    interrupt: &Interrupt,
    receipt: Option<&mut Receipt>,
) -> Result<Said, Error> {
    let asked = Instant::now();
    let request = speaker.beams.apply(speaker.flags.request(turns, speaker.sampling)).logits(receipt.is_some());
    let before = speaker.engine.stats();
    let (reply, _guard) = interrupt.submit(&speaker.engine, request)?;
    let seed = speaker.uses_seed().then(|| reply.seed());
    let mut text = String::new();
    let ended = print_events(reply, asked, &mut text, receipt);
    if !text.is_empty() && !text.ends_with('\n') {
        output::print("\n")?;
    }
    let (finish, arrivals) = ended?;
    match finish.reason {
        FinishReason::Length => output::note(cut_off(speaker, &finish)),
        FinishReason::Timeout => output::note("note: the reply was cut off by --request-timeout"),
        _ => {}
    }
    let after = speaker.engine.stats();
    let guesses =
        [after.accepted_draft_tokens - before.accepted_draft_tokens, after.draft_tokens - before.draft_tokens];
    match (arrivals, speaker.beams.num_beams) {
        (Some(Arrivals { last, .. }), Some(beams @ 2..)) => {
            output::note(format_args!(
                "[{} tokens from {beams} beams in {:.2} s]",
                finish.completion_tokens,
                last.as_secs_f64()
            ));
        }
        (Some(arrivals), _) => output::note(speeds(&finish, arrivals, guesses, seed)),
        (None, _) => {}
    }
    Ok(Said { text, reason: finish.reason })
}

fn print_events(
    reply: Reply,
    asked: Instant,
    text: &mut String,
    mut receipt: Option<&mut Receipt>,
) -> Result<(Finish, Option<Arrivals>), Error> {
    let (mut arrivals, mut progress, mut thought) = (None::<Arrivals>, Progress::default(), false);
    for event in reply {
        match event? {
            Event::Prefill(prefill) => progress.prefill(prefill),
            Event::Token(token) => {
                receipt.iter_mut().for_each(|receipt| receipt.push(&token));
                let last = asked.elapsed();
                arrivals = Some(Arrivals { first: arrivals.map_or(last, |earlier| earlier.first), last });
            }
            Event::Reasoning(more) => {
                thought = true;
                output::aside(&more);
            }
            Event::Text(more) => {
                if take(&mut thought) {
                    output::aside("\n\n");
                }
                output::print(&more)?;
                *text += &more;
            }
            Event::Finished(finish) => {
                if thought {
                    output::aside("\n");
                }
                return Ok((finish, arrivals));
            }
            _ => {}
        }
    }
    unreachable!("a reply ends with its finish or an error")
}

fn cut_off(speaker: &Speaker, finish: &Finish) -> String {
    if speaker.flags.max_tokens == Some(finish.completion_tokens) {
        format!("note: the reply was cut off by --max-tokens {}", finish.completion_tokens)
    } else {
        format!(
            "note: the reply was cut off because the context of {} tokens is full",
            speaker.engine.info().max_model_len
        )
    }
}

fn speeds(
    finish: &Finish,
    Arrivals { first, last }: Arrivals,
    [right, guesses]: [u64; 2],
    seed: Option<u64>,
) -> String {
    let rate = |name: &str, tokens: usize, time: Duration| {
        format!("{name} {tokens} tokens at {:.1} tokens/s", tokens as f64 / time.as_secs_f64())
    };
    let parts = [
        Some(format!("first token in {:.2} s", first.as_secs_f64())),
        (finish.cached_tokens > 0).then(|| format!("{} tokens cached", finish.cached_tokens)),
        Some(rate("prefill", finish.prompt_tokens - finish.cached_tokens, first)),
        // The first token comes from the prefill.
        (last > first).then(|| rate("decode", finish.completion_tokens - 1, last - first)),
        (guesses > 0).then(|| format!("{right} of {guesses} guesses right")),
        seed.map(|seed| format!("seed {seed}")),
    ];
    format!("[{}]", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
