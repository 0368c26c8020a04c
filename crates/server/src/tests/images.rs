//! Images in each protocol, and where they may come from.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::{LazyLock, mpsc},
    thread,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{client::Answer, support::*};
use crate::Settings;

static READER: LazyLock<Running> = LazyLock::new(|| reader(Vec::new()));

fn reader(media_hosts: Vec<String>) -> Running {
    let engine = builder(&fixture("encoders/qwen3_5")).max_images(4).load().unwrap();
    Running::new(engine, Settings { media_hosts, ..Settings::default() })
}

fn file(name: &str) -> Vec<u8> {
    fs::read(fixture("images").join(name)).unwrap()
}

fn data_url(bytes: &[u8]) -> String {
    format!("data:image/png;base64,{}", STANDARD.encode(bytes))
}

fn at(url: &str) -> Value {
    json!({"type": "image_url", "image_url": {"url": url}})
}

fn ask(server: &Running, path: &str, mut parts: Vec<Value>) -> Answer {
    let (field, kind) = if path == RESPONSES { ("input", "input_text") } else { ("messages", "text") };
    parts.push(json!({"type": kind, "text": "What is it?"}));
    let body = json!({field: [{"role": "user", "content": parts}], "temperature": 0, "max_tokens": 8});
    server.send(path, &body).answer()
}

/// transformers' reply, and the length of its prompt.
fn expected(name: &str) -> (Value, Value) {
    let answers = read_json(&fixture("encoders/qwen3_5.json"));
    let case = list(&answers["cases"]).iter().find(|case| case["name"] == name).unwrap();
    let text = READER.send("/detokenize", &json!({"tokens": case["output_ids"]})).answer().json()["prompt"].take();
    // A reply shows no special token.
    (json!(text.as_str().unwrap().replace("</s>", "")), json!(list(&case["prompt_ids"]).len()))
}

fn said_in_chat(answer: Answer) -> (Value, Value) {
    let reply = answer.json();
    (json!(text(&reply)), reply["usage"]["prompt_tokens"].clone())
}

#[test]
fn each_protocol_gives_transformers_reply() {
    let (bytes, expected) = (file("wide.png"), expected("wide"));
    assert_eq!(said_in_chat(ask(&READER, CHAT, vec![at(&data_url(&bytes))])), expected);
    let reply = ask(&READER, RESPONSES, vec![json!({"type": "input_image", "image_url": data_url(&bytes)})]).json();
    assert_eq!(reply["output"][0]["content"][0]["text"], expected.0);
    let source = json!({"type": "base64", "media_type": "image/png", "data": STANDARD.encode(bytes)});
    let reply = ask(&READER, MESSAGES, vec![json!({"type": "image", "source": source})]).json();
    assert_eq!(reply["content"][0]["text"], expected.0);
}

#[test]
fn a_video_is_a_list_of_frames() {
    let frames = [0, 1, 2].map(|index| file(&format!("frame-{index}.png")));
    let listed = json!({"type": "video", "video": frames.clone().map(|frame| data_url(&frame)), "fps": 2});
    let joined = format!("data:video/jpeg;base64,{}", frames.map(|frame| STANDARD.encode(frame)).join(","));
    for part in [listed, json!({"type": "video_url", "video_url": {"url": joined}})] {
        assert_eq!(said_in_chat(ask(&READER, CHAT, vec![part])), expected("video"));
    }
}

#[track_caller]
fn assert_refused(answer: Answer, cause: &str) {
    assert!(answer.error(400)["message"].as_str().unwrap().contains(cause), "{answer:?}");
}

#[test]
fn a_bad_image_is_a_400_and_no_path_is_read() {
    let (wide, path) = (file("wide.png"), fixture("images/wide.png").canonicalize().unwrap());
    for (url, cause) in [
        (data_url(&wide[..200]), "damaged"),
        (data_url(b"GIF89a"), "PNG"),
        ("data:image/png;base64,!".into(), "not base64"),
        ("data:,".into(), "must be base64"),
        (format!("{}", path.display()), "must be a data URL"),
        (format!("file://{}", path.display()), "must be a data URL"),
    ] {
        assert_refused(ask(&READER, CHAT, vec![at(&url)]), cause);
    }
    assert_refused(ask(&READER, CHAT, vec![at(&data_url(&wide)); 5]), "at most 4");
    assert_refused(ask(&TINY, CHAT, vec![at(&data_url(&wide))]), "reads no images");
}

/// Serves an image, and a redirect to it. The receiver gets the path of each request.
fn host() -> (SocketAddr, mpsc::Receiver<String>) {
    let (listener, (sender, paths)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let path = head.collect::<Vec<_>>()[0].split(' ').nth(1).unwrap().to_string();
            let (status, body) =
                if path == "/wide" { ("200 OK", file("wide.png")) } else { ("302 Found\r\nlocation: /wide", vec![]) };
            sender.send(path).unwrap();
            write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    (address, paths)
}

#[test]
fn only_a_named_host_is_reached_and_no_redirect_is_followed() {
    let ((named, reached), (other, wrongly_reached)) = (host(), host());
    let server = reader(vec![named.to_string()]);
    let fetch = |server: &Running, url: String| ask(server, CHAT, vec![at(&url)]);
    assert_eq!(said_in_chat(fetch(&server, format!("http://{named}/wide"))), expected("wide"));
    assert_refused(fetch(&server, format!("http://{named}/moved")), "302");
    for url in [format!("http://{other}/wide"), format!("http://{named}@{other}/wide")] {
        assert_refused(fetch(&server, url), "--allowed-media-domains");
    }
    assert_refused(fetch(&READER, format!("http://{named}/wide")), "--allowed-media-domains");
    assert_eq!(reached.try_iter().chain(wrongly_reached.try_iter()).collect::<Vec<_>>(), ["/wide", "/moved"]);
}
