//! That the flags of `lockstep serve` reach the server. The routes have their own tests.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Child,
};

use crate::support::{Finish, lockstep, on_cpu, tiny};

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
    let address = lines.find_map(|line| Some(line.strip_prefix("Listening on http://")?.to_owned())).unwrap();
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
fn a_taken_port_is_reported_before_the_model_is_looked_for() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    on_cpu("serve", "/no/such/folder", &format!("--port {port}")).finish().refused("already in use");
}

#[test]
fn listening_beyond_loopback_with_no_key_gets_a_warning() {
    // The model is missing, so nothing is ever served.
    let warns = |flags: &str| on_cpu("serve", "/no/such/folder", flags).finish().stderr.contains("warning: anyone");
    assert!(warns("--port 0 --host 0.0.0.0"));
    assert!(!warns("--port 0 --host 0.0.0.0 --api-key sesame") && !warns("--port 0"));
}

#[test]
fn help_never_shows_the_key() {
    let help = lockstep("serve --help").env("LOCKSTEP_API_KEY", "sesame").finish().succeeded().stdout;
    assert!(help.contains("LOCKSTEP_API_KEY") && !help.contains("sesame"), "{help}");
}
