//! One reply from `lockstep run`.

use std::{fs, io};

use serde_json::json;

use crate::support::{Finish, altered, configured, fixture, on_cpu, reference, tiny};

const GREEDY: &str = "--temperature 0 --max-tokens 32";

fn answer(case: &str) -> String {
    format!("{}\n", reference(case)["text"].as_str().unwrap())
}

#[test]
fn a_reply_is_the_one_that_transformers_gives_and_all_else_goes_to_standard_error() {
    let ended = tiny("run", GREEDY).arg(reference("chat")["messages"][0]["content"].as_str().unwrap()).finish();
    assert_eq!(ended.stdout, answer("chat"));
    let stderr = ended.succeeded().stderr;
    for expected in ["Running on cpu", "because it was asked for", "--max-tokens 32", "prefill 36", "decode 31"] {
        assert!(stderr.contains(expected), "{stderr}");
    }
    assert!(!stderr.contains("seed"), "{stderr}");
}

#[test]
fn a_piped_prompt_gets_the_same_reply_under_any_engine_flags() {
    let prompt = format!("{}\n", reference("long")["prompt"].as_str().unwrap());
    for flags in ["", "--max-num-batched-tokens 7 --max-num-seqs 1 --kv-cache-tokens 800 --max-model-len 790"] {
        let ended = tiny("run", &format!("--raw {GREEDY} {flags}")).fed(prompt.as_bytes()).succeeded();
        assert_eq!(ended.stdout, answer("long"));
    }
}

#[test]
fn input_beside_a_prompt_is_left_unread_with_a_note() {
    let run = || tiny("run", "Hi --max-tokens 1");
    let (pipe, _never_closed) = io::pipe().unwrap();
    let file = fs::File::open(fixture("llama.json")).unwrap();
    for ended in [run().stdin(pipe).finish(), run().stdin(file).finish()] {
        let stderr = ended.succeeded().stderr;
        assert!(stderr.contains("standard input is ignored") && stderr.contains("--system"), "{stderr}");
    }
    assert!(!run().finish().stderr.contains("standard input"));
}

#[test]
fn a_model_with_no_template_continues_plain_text() {
    let model = altered(|folder| fs::remove_file(folder.join("chat_template.jinja")).unwrap());
    let ended = on_cpu("run", &model, GREEDY).arg("The quick brown").finish().succeeded();
    assert_eq!(ended.stdout, answer("raw"));
    assert!(ended.stderr.contains("no chat template"), "{ended:?}");
    on_cpu("run", &model, "Hi --system Rhyme").finish().refused("--system");
}

#[test]
fn instructions_go_through_the_template() {
    let by_hand = tiny("run", GREEDY).args(["--raw", "system: Rhyme</s>user: Hi</s>assistant:"]).finish().succeeded();
    assert_eq!(tiny("run", GREEDY).args(["Hi", "--system", "Rhyme"]).finish().stdout, by_hand.stdout);
}

#[test]
fn the_reported_seed_repeats_a_reply() {
    let sample = |flags: &str| tiny("run", &format!("Hi --max-tokens 32 --ignore-eos {flags}")).finish().succeeded();
    let first = sample("");
    let seed = first.stderr.rsplit_once("seed ").unwrap().1.trim_end().trim_end_matches(']');
    assert_eq!(sample(&format!("--seed {seed}")).stdout, first.stdout);
    assert_ne!(sample("--seed 1").stdout, sample("--seed 2").stdout);
    assert_eq!(sample("--seed -1").stdout, sample(&format!("--seed {}", u64::MAX)).stdout);
}

#[test]
fn sampling_comes_from_the_flags_then_the_checkpoint_then_the_command() {
    let words = |flags: &str| format!("Hi --max-tokens 64 --ignore-eos --seed 1 {flags}");
    let plain = |flags: &str| tiny("run", &words(flags)).finish().succeeded().stdout;
    assert_eq!(plain(""), plain("--temperature 0.7 --top-p 0.9"));
    assert_eq!(plain("--top-p 0.5"), plain("--temperature 0.7 --top-p 0.5"));
    assert_eq!(plain("--temperature 0.7"), plain("--temperature 0.7 --top-p 1"));
    assert_eq!(plain("--top-k 1"), plain("--min-p 1"));
    for flag in ["--top-k 3", "--repetition-penalty 9", "--presence-penalty -2", "--frequency-penalty -2"] {
        assert_ne!(plain(flag), plain(""), "{flag}");
    }

    let model = configured("generation_config.json", json!({"do_sample": true, "temperature": 1.5}));
    let suggested = |flags: &str| on_cpu("run", &model, &words(flags)).finish().succeeded().stdout;
    assert_eq!(suggested(""), plain("--temperature 1.5"));
    assert_eq!(suggested("--temperature 0"), plain("--temperature 0"));
}

#[test]
fn a_reply_ends_where_the_flags_say() {
    let stopped = tiny("run", GREEDY).args(["--raw", "The quick brown", "--stop", "-never", "--stop", "W?"]).finish();
    assert_eq!(stopped.stdout, "ick\n");
    assert!(!stopped.stderr.contains("cut off"), "{stopped:?}");

    // Token 1 ends a sequence, and token 77 is the letter l.
    let eager =
        |flags: &str| tiny("run", &format!("Hi {GREEDY} --logit-bias 1=100 --logit-bias 77=50 {flags}")).finish();
    assert_eq!(eager("").succeeded().stdout, "");
    assert_eq!(eager("--min-tokens 3").stdout, "lll\n");
    assert!(eager("--ignore-eos").stderr.contains("cut off by --max-tokens"));

    let full = tiny("run", "Hi --ignore-eos --max-model-len 40").finish().succeeded();
    assert!(full.stderr.contains("the context of 40 tokens is full"), "{full:?}");
}

#[test]
fn thinking_goes_to_standard_error_and_the_answer_keeps_its_format() {
    let template = fixture("templates/qwen_xml.jinja");
    let folder = altered(|folder| fs::write(folder.join("chat_template.jinja"), fs::read(template).unwrap()).unwrap());
    let run =
        |flags: &str| on_cpu("run", &folder, &format!("Hi --seed 1 --logit-bias 90=100 {flags}")).finish().succeeded();
    let thought = run("--thinking-budget 3 --regex [0-9]{4}");
    assert!(thought.stdout.trim().parse::<u16>().is_ok() && thought.stderr.contains("\nyyy\n"), "{thought:?}");
    let plain = run(r#"--no-thinking --json-schema {"enum":[42]}"#);
    assert!(plain.stdout == "42\n" && !plain.stderr.contains("yyy"), "{plain:?}");
}
