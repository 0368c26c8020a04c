//! Signals reach a whole process, so these tests run the server in a second copy of the test binary.

use std::{
    env,
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpStream},
    process::{self, Child, Command, Stdio},
};

use super::{client::Connection, support::*};
use crate::{Error, Model, Server, Settings};

const AS_CHILD: &str = "LOCKSTEP_TEST_SERVER";
const INTERRUPTED: i32 = 42;

#[test]
#[ignore = "the other tests here run this as their server"]
fn child() {
    if env::var_os(AS_CHILD).is_some() {
        let server = Server::bind(Settings { port: 0, ..Settings::default() }).unwrap();
        let (address, model) =
            (server.address(), Model { engine: load(&fixture("llama")), name: "tiny".into(), aliases: Vec::new() });
        match server.run(|| Ok(vec![model]), || eprintln!("{address}")) {
            Err(Error::Interrupted) => process::exit(INTERRUPTED),
            ending => ending.unwrap(),
        }
    }
}

struct Process(Child);

impl Process {
    /// A server that has been told to stop, and a request that it had begun and that still lacks its body.
    fn draining(signal: &str, length: usize) -> (Process, Connection) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "tests::signals::child", "--ignored", "--nocapture"]).env(AS_CHILD, "1");
        let mut process = Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address: SocketAddr = line.parse().unwrap();
        let mut request = Connection::open(address, "POST /v1/completions", &[("expect", "100-continue")], length);
        assert_eq!(request.head().status, 100);
        process.signal(signal);
        wait_until(|| TcpStream::connect(address).is_err());
        (process, request)
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn exit_code(mut self) -> Option<i32> {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn a_signal_stops_accepting_and_lets_replies_finish() {
    let body = with(usual(COMPLETIONS), serde_json::json!({"stream": true})).to_string();
    for signal in ["INT", "TERM"] {
        let (process, request) = Process::draining(signal, body.len());
        let chunks = request.write(body.as_bytes()).answer().events();
        assert_eq!(chunks.iter().map(text).collect::<String>(), case(COMPLETIONS)["text"]);
        assert_eq!(process.exit_code(), Some(0));
    }
}

#[test]
fn a_second_signal_does_not_wait() {
    let (process, _unfinished) = Process::draining("TERM", 1);
    process.signal("INT");
    assert_eq!(process.exit_code(), Some(INTERRUPTED));
}
