//! Sharing the model, and chatting with a remote one.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use tempfile::TempDir;

use super::support::*;
use crate::{chat::Ending, preferences::Remote};

#[test]
fn one_window_chats_with_the_model_that_another_shares() {
    let (mut host, _data) = tiny();
    host.app().chat.settings.temperature = Some(0.0);
    host.ask("Hello");
    host.app().preferences.port = 0;
    host.click("Settings");
    host.click("Share the model as a local server");
    let url = host.app().share.url().unwrap().unwrap().to_owned();
    assert!(host.shows(&url));

    let data = TempDir::new().unwrap();
    let mut guest = Window::open(data.path(), None);
    guest.click("Settings");
    guest.click("Chat with a remote server");
    guest.fill("Address", url.trim_end_matches("/v1"));
    guest.fill("API key", "sesame");
    guest.click("Connect");
    guest.until_shown("Connected");
    guest.click("New chat");
    guest.app().chat.settings.temperature = Some(0.0);
    guest.ask("Hello");
    assert_eq!((guest.texts(), guest.record().prompt_tokens), (host.texts(), host.record().prompt_tokens));
    guest.ask(&"1".repeat(2000));
    assert_eq!(guest.record().ending, Ending::ContextFull);
    assert_eq!(store(data.path()).preferences().unwrap().remote.key, "");

    host.click("Share the model as a local server");
    assert!(TcpStream::connect(url.trim_start_matches("http://").trim_end_matches("/v1")).is_err());
    guest.ask("Anybody?");
    assert!(guest.shows("could not be reached"));
}

#[test]
fn a_port_that_is_taken_is_reported() {
    let ((mut window, _data), taken) = (tiny(), TcpListener::bind("127.0.0.1:0").unwrap());
    window.app().preferences.port = taken.local_addr().unwrap().port();
    window.click("Settings");
    window.click("Share the model as a local server");
    window.until(|state| state.share.url().is_some());
    assert!(window.shows("Another program is using port"));
}

#[test]
fn a_server_that_misbehaves_is_reported_and_its_text_kept() {
    let chunk =
        "200 OK\r\n\r\ndata: {\"choices\": [{\"delta\": {\"reasoning_content\": \"Hm\", \"content\": \"Half\"}}]}\n\n";
    let cases = [
        (chunk.to_owned(), "Half", "broke off"),
        (format!("{chunk}data: {{\"error\": {{\"message\": \"it melted\"}}}}\n\n"), "Half", "it melted"),
        (format!("{chunk}data: <html>\n"), "Half", "not JSON"),
        ("401 No\r\n\r\n{\"error\": \"wrong key\"}".into(), "", "wrong key"),
        ("302 Found\r\nlocation: /elsewhere\r\n\r\n".into(), "", "status 302"),
    ];
    let (data, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut window = Window::open(data.path(), None);
    window.app().preferences.remote =
        Remote { url: format!("http://{}", listener.local_addr().unwrap()), ..Remote::default() };
    window.app().preferences.use_remote = true;
    for (answer, text, cause) in cases {
        window.click("New chat");
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut socket, _) = listener.accept().unwrap();
                socket.write_all(format!("HTTP/1.0 {answer}").as_bytes()).unwrap();
                socket.shutdown(std::net::Shutdown::Write).unwrap();
                socket.read_to_end(&mut Vec::new()).ok();
            });
            window.ask("Hi");
        });
        assert!(window.texts()[1] == text && window.shows(cause), "{:?}", window.record());
    }
}
