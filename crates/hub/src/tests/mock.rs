//! A hub with one repository, whose replies a test can alter just before they are sent.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

use crate::digest::hex;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

pub type Files = BTreeMap<String, Vec<u8>>;
type Hook = Box<dyn FnMut(&Request, &mut Reply) + Send>;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub offset: Option<usize>,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Send only this much of the body.
    pub cut: Option<usize>,
    /// Then keep the connection open and silent.
    pub stall: bool,
    /// Send the body in ten pieces, with this pause before each.
    pub pace: Duration,
}

impl Reply {
    pub fn ok(body: impl Into<Vec<u8>>) -> Reply {
        Reply { status: 200, body: body.into(), ..Reply::default() }
    }

    pub fn status(status: u16) -> Reply {
        Reply { status, ..Reply::default() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Reply {
        self.headers.push((name, value.into()));
        self
    }

    pub fn replace(&mut self, from: &str, to: &str) {
        self.body = String::from_utf8_lossy(&self.body).replace(from, to).into();
    }
}

struct State {
    files: Files,
    hook: Hook,
    log: Vec<Request>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start(files: Files) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { files, hook: Box::new(|_, _| ()), log: Vec::new() }));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        Mock { url, state }
    }

    /// Alters the replies to paths that contain `part`, in place of any earlier alteration.
    pub fn on(&self, part: &'static str, mut alter: impl FnMut(&Request, &mut Reply) + Send + 'static) {
        self.state.lock().unwrap().hook = Box::new(move |request, reply| {
            if request.path.contains(part) {
                alter(request, reply);
            }
        });
    }

    pub fn set_files(&self, files: Files) {
        self.state.lock().unwrap().files = files;
    }

    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.state.lock().unwrap().log.iter().filter(|request| request.path.contains(part)).cloned().collect()
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let lines: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let after = |prefix: &str| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let request = Request {
        path: after("GET ").unwrap_or_default().trim_end_matches(" HTTP/1.1").into(),
        offset: after("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap()),
        authorization: after("authorization: ").map(str::to_owned),
    };
    let reply = {
        let mut state = state.lock().unwrap();
        let mut reply = route(&state.files, &request);
        (state.hook)(&request, &mut reply);
        state.log.push(request);
        reply
    };
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (status, len) = (reply.status, reply.body.len());
    stream.write_all(
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len}\r\n{headers}\r\n").as_bytes(),
    )?;
    for piece in reply.body[..reply.cut.unwrap_or(len).min(len)].chunks(len / 10 + 1) {
        thread::sleep(reply.pace);
        stream.write_all(piece)?;
    }
    if reply.stall {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

fn route(files: &Files, request: &Request) -> Reply {
    match request.path.split('/').collect::<Vec<_>>()[1..] {
        ["api", "models", "owner", "model", "revision", "main" | "refs%2Fpr%2F1"] => {
            Reply::ok(json!({"sha": COMMIT}).to_string())
        }
        ["api", "models", "owner", "model", "revision", _] => {
            Reply::status(404).with("x-error-code", "RevisionNotFound")
        }
        ["api", "models", "owner", "model", "tree", query] => {
            let entry = |file: (&String, _)| match file.0.split_once('/').filter(|_| !query.contains("recursive")) {
                Some((folder, _)) => json!({"type": "directory", "path": folder, "size": 0, "oid": COMMIT}),
                None => item(file),
            };
            Reply::ok(files.iter().map(entry).collect::<Value>().to_string())
        }
        ["owner", "model", "resolve", _, ref name @ ..] => match (files.get(&name.join("/")), request.offset) {
            (Some(body), None) => Reply::ok(&body[..]),
            (Some(body), Some(start)) => Reply { status: 206, ..Reply::ok(&body[start..]) }
                .with("content-range", format!("bytes {start}-{}/{}", body.len() - 1, body.len())),
            (None, _) => Reply::status(404).with("x-error-code", "EntryNotFound"),
        },
        _ => Reply::status(401),
    }
}

fn item((name, body): (&String, &Vec<u8>)) -> Value {
    let size = body.len();
    if name.ends_with(".safetensors") {
        return json!({"type": "file", "path": name, "size": size, "oid": COMMIT, "lfs": {"oid": sha256(body), "size": size}});
    }
    let oid = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {size}\0").as_bytes(), body].concat());
    json!({"type": "file", "path": name, "size": size, "oid": hex(oid.as_ref())})
}
