//! Keys, origins and hosts.

use std::net::Ipv4Addr;

use axum::http::{HeaderMap, header};

use super::support::*;
use crate::{Error, Server, Settings, guard::Guard, routes};

fn serve(settings: Settings) -> Running {
    Running::new(TINY.engine.clone(), settings)
}

fn every_call() -> impl Iterator<Item = (&'static str, String)> {
    let paths = routes::table().into_iter().map(|(path, _)| path).chain(["/unknown", "/health/../v1/models"]);
    paths.flat_map(|path| ["GET", "POST", "OPTIONS"].map(|method| (path, format!("{method} {path}"))))
}

#[test]
fn every_route_but_health_and_metrics_needs_the_key() {
    let server = serve(Settings { api_keys: vec!["sesame".into()], ..Settings::default() });
    for (path, line) in every_call() {
        let keyless_status = TINY.call(&line, &[], b"").status;
        let wrong = ["Bearer", "Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Basic sesame", "sesame"];
        for headers in
            wrong.map(|value| vec![("authorization", value)]).into_iter().chain([vec![], vec![("x-api-key", "barley")]])
        {
            let answer = server.call(&line, &headers, b"");
            if ["/health", "/metrics"].contains(&path) {
                assert_eq!(answer.status, keyless_status);
            } else {
                answer.refusal(path, 401, "invalid_api_key");
            }
        }
        for right in [("authorization", "Bearer sesame"), ("authorization", "bearer sesame"), ("x-api-key", "sesame")] {
            assert_eq!(server.call(&line, &[right], b"").status, keyless_status, "{line}");
        }
    }
    assert_eq!(server.call("GET /health", &[], b"").json()["status"], "ok");
}

#[test]
fn a_foreign_origin_or_host_is_refused_on_every_route() {
    for (path, line) in every_call() {
        for origin in ["https://page.example", "http://localhost:1", "null"] {
            let answer = TINY.call(&line, &[("origin", origin)], b"");
            answer.refusal(path, 403, "origin_not_allowed");
            assert_eq!(answer.header("access-control-allow-origin"), None);
        }
        for host in ["page.example", "localhost.page.example:80", "127.0.0.1.example", "a@localhost", "192.0.2.1", "*"]
        {
            TINY.call(&line, &[("host", host)], b"").refusal(path, 403, "host_not_allowed");
        }
    }
}

#[test]
fn loopback_names_allowed_hosts_and_the_servers_own_origin_are_answered() {
    let server = serve(Settings { allowed_hosts: vec!["LLM.example:443".into()], ..Settings::default() });
    for host in ["localhost", "LocalHost:8000", "127.0.0.1", "[::1]:8000", "llm.example", "llm.example:8000"] {
        server.call("GET /health", &[("host", host)], b"").json();
    }
    server.call("GET /health", &[("host", "other.example")], b"").error(403);
    server.call("GET /health", &[("origin", &format!("http://{}", server.address))], b"").json();
    server.call("GET /health", &[("host", "llm.example"), ("origin", "http://llm.example")], b"").error(403);
}

#[test]
fn any_host_is_answered_off_loopback() {
    let headers = HeaderMap::from_iter([(header::HOST, "llm.example".parse().unwrap())]);
    assert!(
        Guard::new(&Settings::default(), Ipv4Addr::UNSPECIFIED.into()).unwrap().check_host(&headers, false).is_ok()
    );
    let listed = Settings { allowed_hosts: vec!["other.example".into()], ..Settings::default() };
    let exposed = Guard::new(&listed, Ipv4Addr::UNSPECIFIED.into()).unwrap();
    assert!(exposed.check_host(&headers, false).is_err() && exposed.check_host(&headers, true).is_ok());
}

#[test]
fn a_star_allows_all() {
    let server =
        serve(Settings { allowed_hosts: vec!["*".into()], allowed_origins: vec!["*".into()], ..Settings::default() });
    let answer = server.call("GET /health", &[("host", "llm.example"), ("origin", "https://page.example")], b"");
    assert_eq!((answer.status, answer.header("access-control-allow-origin")), (200, Some("https://page.example")));
}

#[test]
fn an_allowed_origin_can_preflight_and_read_every_answer() {
    let allowed_origins = vec!["https://Page.example:443/".into()];
    let server = serve(Settings { api_keys: vec!["sesame".into()], allowed_origins, ..Settings::default() });
    let (origin, key) = (("origin", "https://page.example"), ("authorization", "Bearer sesame"));
    let asked = ("access-control-request-headers", "authorization,content-type,x-stainless-os");
    let preflight =
        server.call("OPTIONS /v1/completions", &[origin, ("access-control-request-method", "POST"), asked], b"");
    assert_eq!(preflight.header("access-control-allow-headers"), Some(asked.1));
    assert_eq!(preflight.header("access-control-allow-methods"), Some("GET, POST"));

    let answers = [
        (preflight, 204),
        (server.call("POST /v1/completions", &[origin, key], br#"{"prompt": "a", "stream": true}"#), 200),
        (server.call("POST /v1/completions", &[origin, key], b""), 400),
        (server.call("POST /v1/completions", &[origin], b""), 401),
    ];
    for (answer, status) in answers {
        assert_eq!((answer.status, answer.header("access-control-allow-origin")), (status, Some(origin.1)));
        assert_eq!(answer.header("vary"), Some("origin"));
    }
    server.call("GET /v1/models", &[("origin", "http://page.example"), key], b"").error(403);
}

#[test]
fn settings_that_could_never_match_are_refused() {
    let refusal = |settings| Server::bind(Settings { port: 0, ..settings }).unwrap_err();
    for key in ["", "two words"] {
        assert!(matches!(refusal(Settings { api_keys: vec![key.into()], ..Settings::default() }), Error::InvalidKey));
    }
    for origin in ["page.example", "https://page.example/chat", "https://*.example"] {
        let settings = Settings { allowed_origins: vec![origin.into()], ..Settings::default() };
        assert!(matches!(refusal(settings), Error::InvalidOrigin(_)), "{origin}");
    }
    for host in ["", "http://llm.example", "*.example"] {
        let settings = Settings { allowed_hosts: vec![host.into()], ..Settings::default() };
        assert!(matches!(refusal(settings), Error::InvalidHost(_)), "{host}");
    }
}
