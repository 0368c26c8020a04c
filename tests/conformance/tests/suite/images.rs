//! Images, from their files to the reply.

use std::fs;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use lockstep::{Device, Engine, EngineBuilder, ErrorKind, Event, Image, Message, Request, Speculative, Token};
use lockstep_conformance::Bound;
use lockstep_models::{Intake, Model};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    CUDA, WGPU, complete,
    encoders::{Answer, IN_BF16, USUAL, cases, model},
    fixture, tiny, tokens_together,
};

const READERS: [&str; 2] = ["idefics3", "qwen3_5"];

#[derive(Deserialize)]
struct Case {
    name: String,
    content: Vec<Part>,
    /// A file of the bytes that transformers' processor made, in its order.
    pixels: Option<String>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Part {
    Text { text: String },
    Image { image: String },
    Video { video: Vec<String>, fps: f64 },
}

fn image(name: &str) -> Image {
    Image::open(fixture("images").join(name)).unwrap()
}

impl Case {
    fn request(&self) -> Request {
        Request::chat([self.content.iter().fold(Message::user(""), |message, part| match part {
            Part::Text { text } => message.with_text(text),
            Part::Image { image: name } => message.with_image(image(name)),
            Part::Video { video, fps } => message.with_video(video.iter().map(|name| image(name)), *fps),
        })])
    }
}

fn check(engine: &Engine, answers: &str, only: &[&str], bound: Bound) {
    for case in cases::<Case>(answers).iter().filter(|case| only.is_empty() || only.contains(&&*case.name)) {
        println!("{}", case.name);
        case.answer.check(engine, case.request(), bound);
    }
}

/// JPEG's decoders may differ by a step or two, and all else is exact.
#[test]
fn the_pixels_are_those_of_transformers() {
    for name in READERS {
        let Intake::Images(vision) = Model::open(&fixture(&format!("encoders/{name}"))).unwrap().intake else {
            panic!()
        };
        for Case { content, pixels, .. } in cases(&format!("encoders/{name}")) {
            let Some(pixels) = pixels else { continue };
            let (names, rate) = match &content[0] {
                Part::Image { image } => (std::slice::from_ref(image), None),
                Part::Video { video, fps } => (&video[..], Some(*fps)),
                Part::Text { .. } => panic!(),
            };
            let decode =
                |name: &String| lockstep_image::File::new(image(name).bytes().into()).unwrap().decode().unwrap();
            let (frames, patching): (Vec<_>, _) = (names.iter().map(decode).collect(), vision.patching());
            let size = frames[0].size();
            let layout =
                rate.map_or(vision.image(size, 4096), |rate| vision.video(size, frames.len(), rate, 4096)).unwrap();
            let (side, mut found) = (patching.side, Vec::new());
            for tile in frames.chunks(patching.frames).flat_map(|frames| vision.cut(&layout, frames.into())) {
                let rows = tile.content.rows();
                let byte = |number: &f32| ((number + 1.0) * 127.5).round() as u8;
                if layout.columns.is_some() {
                    found.extend(rows.iter().flat_map(|row| row[..3 * patching.frames * side * side].iter().map(byte)));
                    continue;
                }
                // This processor leaves each tile as three planes.
                let (across, mut planes) = (rows.len().isqrt(), vec![0; rows.len() * rows[0].len()]);
                for (row, [place, ..]) in rows.iter().zip(tile.content.turns()) {
                    for (at, number) in row.iter().enumerate() {
                        let y = (at / (side * side) * across + place as usize / across) * side + at / side % side;
                        planes[(y * across + place as usize % across) * side + at % side] = byte(number);
                    }
                }
                found.extend(planes);
            }
            let expected = fs::read(fixture("images").join(&pixels)).unwrap();
            let worst = found.iter().zip(&expected).map(|(found, expected)| found.abs_diff(*expected)).max().unwrap();
            let allowed = if pixels.starts_with("rotated") { 3 } else { 0 };
            assert!(found.len() == expected.len() && worst <= allowed, "{pixels} is off by {worst}");
        }
    }
}

#[test]
fn each_agrees_with_transformers_and_peft_on_the_cpu() {
    for name in READERS {
        check(&model(name, Device::Cpu).load().unwrap(), &format!("encoders/{name}"), &[], USUAL);
    }
    let base = model("idefics3", Device::Cpu).max_loras(1).load().unwrap();
    check(&base, "encoders/idefics3", &["wide"], USUAL);
    check(&base.with_adapter(fixture("adapters/idefics3")).unwrap(), "adapters/idefics3", &[], USUAL);
}

fn check_answers(device: Device, bound: Bound) {
    for name in READERS {
        let engine = model(name, device).max_image_tokens(128).load().unwrap();
        check(&engine, &format!("encoders/{name}"), &["wide", "video-and-image"], bound);
    }
}

#[test]
fn each_agrees_with_transformers_on_wgpu() {
    check_answers(WGPU, USUAL);
}

#[test]
fn each_agrees_with_transformers_on_cuda() {
    check_answers(CUDA, IN_BF16);
}

#[test]
fn smolvlm_agrees_with_transformers_and_a_repeated_image_is_not_encoded_again() {
    let engine = Engine::builder("HuggingFaceTB/SmolVLM-256M-Instruct")
        .device(Device::Cpu)
        .kv_cache_tokens(1024)
        .load()
        .unwrap();
    let case = &cases::<Value>("encoders/smolvlm")[0];
    let [shown, asked] = [0, 1].map(|part| &case["messages"][0]["content"][part]);
    let image =
        Image::new(STANDARD.decode(shown["image_url"]["url"].as_str().unwrap().split_once(',').unwrap().1).unwrap())
            .unwrap();
    let ask = |before: &str| {
        let message = Message::user(before).with_image(image.clone()).with_text(asked["text"].as_str().unwrap());
        complete(&engine, Request::chat([message]).temperature(0.0).max_tokens(12).logprobs(0))
    };
    let reply = ask("");
    assert_eq!((&case["text"], &case["prompt_tokens"]), (&reply.text.into(), &reply.finish.prompt_tokens.into()));
    assert_eq!(case["output_ids"], reply.tokens.iter().map(|token| token.id).collect::<Value>());
    let error = |(at, token): (usize, &Token)| {
        (f64::from(token.logprob.unwrap()) - case["output_logprobs"][at].as_f64().unwrap()).abs()
    };
    let mean = reply.tokens.iter().enumerate().map(error).sum::<f64>() / reply.tokens.len() as f64;
    println!("SmolVLM: mean error {mean:.5}");
    assert!(mean <= USUAL.mean_error.into(), "{mean}");
    let encoded = engine.stats().encoded_inputs;
    assert!(ask("").finish.cached_tokens > 320 && ask("Look: ").finish.cached_tokens == 0);
    assert_eq!(engine.stats().encoded_inputs, encoded);
}

fn replies(engine: &Engine, name: &str, count: usize) -> Vec<Vec<Token>> {
    let sampled = |case: &Case| case.request().temperature(0.9).seed(5).max_tokens(30).ignore_eos(true).logits(true);
    tokens_together(engine, cases::<Case>(&format!("encoders/{name}")).iter().rev().take(count).map(sampled))
}

#[test]
fn chunks_batches_preemption_and_guesses_change_no_bit() {
    let variants: [fn(EngineBuilder) -> EngineBuilder; 4] = [
        |model| model.kv_cache_tokens(256).max_num_batched_tokens(7).encoder_batch_tokens(1).encoder_cache_space(0.0),
        |model| model.kv_cache_tokens(256).swap_space(0.01).tbt_deadline(std::time::Duration::from_millis(1)),
        |model| model.speculative(Speculative::SkipLayers).num_speculative_tokens(3),
        |model| model.speculative(Speculative::Ngram).num_speculative_tokens(3),
    ];
    for name in READERS {
        let expected =
            replies(&model(name, Device::Cpu).max_num_seqs(1).enable_prefix_caching(false).load().unwrap(), name, 10);
        for (index, variant) in variants.iter().enumerate() {
            assert!(
                replies(&variant(model(name, Device::Cpu)).load().unwrap(), name, 10) == expected,
                "{name}, {index}"
            );
        }
    }
}

fn check_exact(device: Device) {
    let [cpu, other] = [(Device::Cpu, 512), (device, 21)].map(|(device, tokens)| {
        let engine =
            model("qwen3_5", device).exact(true).max_image_tokens(128).max_num_batched_tokens(tokens).load().unwrap();
        (engine.info().fingerprint.clone(), replies(&engine, "qwen3_5", 2))
    });
    assert!(cpu == other);
}

#[test]
fn a_reply_to_a_video_has_the_cpus_bits_on_wgpu() {
    check_exact(WGPU);
}

#[test]
fn a_reply_to_a_video_has_the_cpus_bits_on_cuda() {
    check_exact(CUDA);
}

fn about(message: Message) -> Request {
    Request::chat([message.with_text("What is it?")]).max_tokens(1)
}

#[test]
fn images_that_arrive_together_are_one_batch() {
    let engine = model("qwen3_5", Device::Cpu).load().unwrap();
    let requests = ["wide.png", "square.webp", "wide.png"].map(|name| about(Message::user("").with_image(image(name))));
    for reply in engine.submit_all(requests).unwrap() {
        assert!(reply.map(Result::unwrap).any(|event| matches!(event, Event::Token(_))));
    }
    assert_eq!((engine.stats().encoder_batches, engine.stats().encoded_inputs), (1, 2));
}

#[test]
fn an_image_is_scaled_down_to_the_limit_on_tokens() {
    let tokens = |most| {
        let engine = model("qwen3_5", Device::Cpu).max_image_tokens(most).load().unwrap();
        complete(&engine, about(Message::user("").with_image(image("wide.png")))).finish.prompt_tokens
    };
    let (one, some) = (tokens(1), tokens(12));
    assert!((one + 1..one + 12).contains(&some) && tokens(4096) > one + 12);
}

#[test]
fn a_bad_image_or_one_out_of_place_is_refused_by_name() {
    let (engine, wide) =
        (model("idefics3", Device::Cpu).max_images(2).max_model_len(128).load().unwrap(), || image("wide.png"));
    let (user, cut) = (|| Message::user(""), Image::new(&wide().bytes()[..200]).unwrap());
    let cases = [
        (user().with_image(cut.clone()), "in image 1 of the chat, the image is damaged"),
        (user().with_video([wide(), wide(), cut.clone()], 2.0), "--max-images is 2"),
        (user().with_image(cut.clone()).with_image(cut), "maximum context length is 128"),
        (user().with_video([], 2.0), "no frames"),
        (user().with_video([wide()], f64::NAN), "frames a second"),
        (user().with_image(wide()).with_text("<image>"), "no clear places"),
        (Message::user("<image>").with_image(wide()), "no clear places"),
        (Message::assistant("").with_image(wide()), "role \"assistant\""),
    ];
    for (message, expected) in cases {
        let error = engine.submit(about(message)).unwrap_err();
        assert!(error.field() == Some("messages") && error.to_string().contains(expected), "{error:?}");
    }
    assert_eq!(complete(&engine, about(user().with_video([wide(), wide()], 2.0))).tokens.len(), 1);
    for blind in [tiny("llama", Device::Cpu), model("idefics3", Device::Cpu).max_images(0)] {
        let blind = blind.load().unwrap();
        assert_eq!(blind.submit(about(user().with_image(wide()))).unwrap_err().kind(), ErrorKind::InvalidRequest);
        assert_eq!((blind.info().max_images, complete(&blind, about(user())).tokens.len()), (0, 1));
    }
}
