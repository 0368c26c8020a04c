//! An HTTP client that sends exactly what it is told to, and can hang up at any point.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use super::support::PATIENCE;

pub struct Connection(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Connection {
    /// Sends the head of a request. `line` is its method and path.
    pub fn open(address: SocketAddr, line: &str, headers: &[(&str, &str)], length: usize) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut head = format!("{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n");
        if !headers.iter().any(|&(name, _)| name == "host") {
            head += &format!("host: {address}\r\n");
        }
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        Connection(BufReader::new(stream)).write((head + "\r\n").as_bytes())
    }

    pub fn write(mut self, bytes: &[u8]) -> Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    pub fn head(&mut self) -> Answer {
        let status = self.line().split(' ').nth(1).expect("the server hung up without an answer").parse().unwrap();
        let header = || self.line().split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        Answer { status, headers: std::iter::from_fn(header).collect(), body: String::new() }
    }

    /// The next chunk of a chunked body.
    pub fn chunk(&mut self) -> Option<String> {
        let mut bytes = vec![0; usize::from_str_radix(&self.line(), 16).expect("the body was cut short")];
        self.0.read_exact(&mut bytes).unwrap();
        self.line();
        (!bytes.is_empty()).then(|| String::from_utf8(bytes).unwrap())
    }

    pub fn answer(mut self) -> Answer {
        let mut answer = self.head();
        if let Some(length) = answer.header("content-length") {
            self.0.take(length.parse().unwrap()).read_to_string(&mut answer.body).unwrap();
        } else if answer.header("transfer-encoding").is_some() {
            answer.body = std::iter::from_fn(|| self.chunk()).collect();
        }
        answer
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!((self.status, self.header("content-type")), (200, Some("application/json")), "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The events of a stream before its `[DONE]`.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert_eq!((self.status, self.header("content-type")), (200, Some("text/event-stream")), "{}", self.body);
        let events =
            self.body.strip_suffix("data: [DONE]\n\n").expect("the stream has no end").split_terminator("\n\n");
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    /// Checks for an error in the words of the route's protocol. `code` is OpenAI's.
    #[track_caller]
    pub fn refusal(&self, path: &str, status: u16, code: &str) {
        if path.starts_with("/v1/messages") {
            let body: Value = serde_json::from_str(&self.body).unwrap();
            assert_eq!((self.status, &body["type"]), (status, &"error".into()), "{body}");
            assert!(body["error"]["type"].is_string() && body["error"]["message"].is_string(), "{body}");
        } else {
            assert_eq!(self.error(status)["code"], code, "{path}");
        }
    }

    /// The OpenAI error object, which must come with this status.
    #[track_caller]
    pub fn error(&self, status: u16) -> Value {
        assert_eq!((self.status, self.header("content-type")), (status, Some("application/json")), "{}", self.body);
        let error = serde_json::from_str::<Value>(&self.body).unwrap()["error"].take();
        assert!(["message", "type", "code"].iter().all(|key| error[key].is_string()), "{error}");
        assert!(error.get("param").is_some(), "{error}");
        error
    }
}
