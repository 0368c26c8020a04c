//! That the flags of `lockstep serve` reach the server. The routes have their own tests.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Child,
};

use serde_json::{Value, json};

use crate::support::{Finish, fixture, lockstep, on_cpu, tiny};

/// Stops the server even if the test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn the_flags_decide_who_is_answered_and_how() {
    let flags = "--port 0 --served-model-name pocket --allowed-hosts a.test,b.test --allowed-origins https://c.test \
                 --temperature 0";
    let mut server = Running(tiny("serve", flags).env("LOCKSTEP_API_KEY", "sesame").spawn().unwrap());
    let mut lines = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.split_once("Listening on http://")?.1.to_owned())).unwrap();
    let complete = |key: &str| {
        let body = r#"{"model": "pocket", "prompt": "The quick brown", "max_tokens": 3}"#;
        let request = format!(
            "POST /v1/completions HTTP/1.1\r\nHost: b.test\r\nOrigin: https://c.test\r\nAuthorization: Bearer {key}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        let (mut socket, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let response = complete("sesame");
    assert!(response.contains("\"ickW?\"") && response.contains("\"pocket\""), "{response}");
    assert!(complete("barley").starts_with("HTTP/1.1 401"));
}

#[test]
fn a_request_is_one_line_of_the_log_with_its_id_and_none_of_its_text() {
    let mut server = Running(
        tiny("serve", "--port 0 --log-format json --served-model-name a b")
            .arg("--")
            .arg(fixture("llama-linear"))
            .spawn()
            .unwrap(),
    );
    let lines = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut lines =
        lines.inspect(|line| assert!(!line.contains("secret"), "{line}")).map(|line| line.parse::<Value>().unwrap());
    let address = lines
        .find_map(|line| Some(line["message"].as_str()?.strip_prefix("Listening on http://")?.to_owned()))
        .unwrap();
    let mut logged = |path: &str, body: &str| {
        let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: mine\r\nConnection: close");
        let mut socket = TcpStream::connect(&address).unwrap();
        write!(socket, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
        let line = lines.next().unwrap();
        json!(["id", "route", "status", "error", "model", "completion_tokens", "finish"].map(|field| &line[field]))
    };
    let body = r#"{"model": "b", "prompt": "secret", "max_tokens": 3, "ignore_eos": true, "stream": true}"#;
    assert_eq!(logged("/v1/completions?secret", body), json!(["mine", "/v1/completions", 200, null, "b", 3, "length"]));
    assert_eq!(
        logged("/tokenize", r#"{"model": "secret"}"#),
        json!(["mine", "/tokenize", 404, "model_not_found", null, null, null])
    );
    assert_eq!(logged("/secret", ""), json!(["mine", "other", 404, "unknown_url", null, null, null]));
}

#[test]
fn names_that_do_not_match_the_models_are_refused() {
    lockstep("serve a b --served-model-name x").finish().refused("1 names for 2 models");
    lockstep("serve a a").finish().refused("used twice");
}

#[test]
fn a_taken_port_is_reported_before_the_model_is_looked_for() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    on_cpu("serve", "/no/such/folder", &format!("--port {port}")).finish().refused("already in use");
}

#[test]
fn listening_beyond_loopback_with_no_key_gets_a_warning() {
    // The model is missing, so nothing is ever served.
    let warns = |flags: &str| on_cpu("serve", "/no/such/folder", flags).finish().stderr.contains("WARN anyone");
    assert!(warns("--port 0 --host 0.0.0.0"));
    assert!(!warns("--port 0 --host 0.0.0.0 --api-key sesame") && !warns("--port 0"));
}

#[test]
fn help_never_shows_the_key() {
    let help = lockstep("serve --help").env("LOCKSTEP_API_KEY", "sesame").finish().succeeded().stdout;
    assert!(help.contains("LOCKSTEP_API_KEY") && !help.contains("sesame"), "{help}");
}
