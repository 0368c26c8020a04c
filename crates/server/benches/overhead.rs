//! What HTTP and a JSON Schema cost, against the same tokens read from the library. docs/performance.md has the figures.
//!
//! The ways take turns on one engine, and each figure is the median of the ratios within a round, since a machine's
//! speed drifts by more than is being measured. The clients run here too, and their work counts against HTTP.

use std::{
    env,
    error::Error,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use lockstep::{Engine, Message, OutputFormat, Request};
use lockstep_server::{Model, Server, Settings};
use serde_json::{Value, json};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TOKENS: usize = 64;
/// Streams at once, and rounds.
const LOADS: [(usize, usize); 2] = [(1, 61), (16, 21)];

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy)]
enum Way {
    Library,
    Http,
    Schema,
}

fn question(stream: usize) -> String {
    format!("Describe {} travellers in JSON.", stream + 20)
}

/// No reply completes it within [`TOKENS`].
fn schema() -> Value {
    let properties = json!({
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0},
        "class": {"enum": ["first", "second"]},
        "cities": {"type": "array", "items": {"type": "string"}},
    });
    let required = ["name", "age", "class", "cities"];
    let item = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    json!({"type": "array", "items": item, "minItems": 20})
}

fn from_library(engine: &Engine, streams: usize, format: Option<OutputFormat>) -> Result<()> {
    let request = |stream| {
        Request::chat([Message::user(question(stream))]).temperature(0.0).min_tokens(TOKENS).max_tokens(TOKENS)
    };
    let submit = |stream| engine.submit(format.iter().cloned().fold(request(stream), Request::format));
    for reply in (0..streams).map(submit).collect::<std::result::Result<Vec<_>, _>>()? {
        assert_eq!(reply.complete()?.tokens.len(), TOKENS);
    }
    Ok(())
}

fn over_http(address: SocketAddr, streams: usize) -> Result<()> {
    let send = |stream| -> Result<TcpStream> {
        let messages = json!([{"role": "user", "content": question(stream)}]);
        let body =
            json!({"messages": messages, "temperature": 0, "min_tokens": TOKENS, "max_tokens": TOKENS, "stream": true})
                .to_string();
        let head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close";
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        Ok(socket)
    };
    for mut socket in (0..streams).map(send).collect::<Result<Vec<_>>>()? {
        let mut answer = String::new();
        socket.read_to_string(&mut answer)?;
        assert!(answer.contains(r#""finish_reason":"length""#), "{answer}");
    }
    Ok(())
}

fn serve(engine: &Engine) -> Result<SocketAddr> {
    let server = Server::bind(Settings { port: 0, ..Settings::default() })?;
    let (address, (announce, ready)) = (server.address(), mpsc::channel());
    let model = Model { engine: engine.clone(), name: "model".into(), aliases: Vec::new() };
    thread::spawn(move || server.run::<lockstep_server::Error>(|| Ok(vec![model]), || announce.send(address).unwrap()));
    Ok(ready.recv()?)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let model = env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let engine = Engine::builder(model.as_deref().unwrap_or(MODEL)).warm_up(true).load()?;
    let address = serve(&engine)?;
    println!("{} on {}\nstreams  library tokens/s   HTTP  schema", engine.info().model, engine.info().device.name);
    for (streams, rounds) in LOADS {
        let mut times = vec![[Duration::ZERO; 3]; rounds];
        for (round, times) in times.iter_mut().enumerate() {
            for way in [Way::Library, Way::Http, Way::Schema].into_iter().cycle().skip(round).take(3) {
                let start = Instant::now();
                match way {
                    Way::Library => from_library(&engine, streams, None)?,
                    Way::Http => over_http(address, streams)?,
                    Way::Schema => from_library(&engine, streams, Some(OutputFormat::json_schema(schema())))?,
                }
                times[way as usize] = start.elapsed();
            }
        }
        let rate = (streams * TOKENS) as f64 / median(times.iter().map(|times| times[0].as_secs_f64()));
        let cost =
            |way: Way| 100.0 * (median(times.iter().map(|times| times[way as usize].div_duration_f64(times[0]))) - 1.0);
        println!("{streams:7} {rate:17.1} {:+5.1}% {:+6.1}%", cost(Way::Http), cost(Way::Schema));
    }
    Ok(())
}
