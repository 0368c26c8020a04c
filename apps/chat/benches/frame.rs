//! Times the frames of a chat of 1,000 messages while a reply streams into it. docs/performance.md has the figures.
//!
//! A frame is all the work before the GPU's: state, layout, the accessibility tree and tessellation. The reply comes
//! from a mock server, so that it has Markdown of every kind and no model competes for the cores.

use std::{
    error::Error,
    io::{Read, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use eframe::egui::{Event, Key, Modifiers, MouseWheelUnit, TouchPhase, pos2, vec2};
use egui_kittest::{Harness, kittest::Queryable};
use lockstep_chat::App;
use rusqlite::{Connection, params};
use serde_json::json;

const MESSAGES: i64 = 1000;
const FRAMES: usize = 1500;
const ANSWER: &str = "## A sieve\n\nIt **crosses out** the multiples of each prime, so that only `primes` are left. \
    See [the article](https://example.com/sieve) for *why* it may start from the square.\n\n\
    1. Mark every number.\n2. Clear the multiples.\n   - Start from the square.\n\n\
    ```python\ndef sieve(limit: int) -> list[int]:\n    marks = [True] * limit  # one for each number\n    \
    for n in range(2, int(limit ** 0.5) + 1):\n        marks[n * n :: n] = [False] * len(marks[n * n :: n])\n    \
    return [n for n in range(2, limit) if marks[n]]\n```\n\n| Limit | Primes |\n|---|---|\n| 10 | 4 |\n| 100 | 25 |\n\n";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn fill(file: &Connection, url: &str) -> Result<()> {
    file.execute("INSERT INTO chats (id, title, settings) VALUES (1, 'Long', '{}')", [])?;
    for id in 1..=MESSAGES {
        let (text, reply) = if id % 2 == 1 {
            (format!("Question {id}"), None)
        } else {
            (format!("{id}\n\n{ANSWER}"), Some(r#"{"ending": "complete"}"#))
        };
        file.execute(
            "INSERT INTO messages (id, chat, parent, text, reply) VALUES (?1, 1, ?1 - 1, ?2, ?3)",
            params![id, text, reply],
        )?;
    }
    file.execute(
        "REPLACE INTO preferences VALUES (1, ?1)",
        [json!({"use_remote": true, "remote": {"url": url}}).to_string()],
    )?;
    Ok(())
}

/// Sends a word each time that it is asked to.
fn serve(listener: &TcpListener, asked: &mpsc::Receiver<()>) -> Result<()> {
    let (mut socket, _) = listener.accept()?;
    let mut request = socket.try_clone()?;
    thread::spawn(move || request.read_to_end(&mut Vec::new()));
    socket.set_nodelay(true)?;
    socket.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
    for (word, ()) in ANSWER.split_inclusive([' ', '\n']).cycle().zip(asked) {
        socket.write_all(format!("data: {}\n\n", json!({"choices": [{"delta": {"content": word}}]})).as_bytes())?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let (data, listener, (ask, asked)) =
        (tempfile::TempDir::new()?, TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let open = || {
        Harness::builder()
            .with_size([1120.0, 760.0])
            .with_step_dt(1.0 / 60.0)
            .build_eframe(|creation| App::new(&creation.egui_ctx, Some(data.path()), None))
    };
    drop(open());
    fill(&Connection::open(data.path().join("chats.sqlite"))?, &format!("http://{}", listener.local_addr()?))?;
    thread::spawn(move || serve(&listener, &asked));

    let (mut window, opening) = (open(), Instant::now());
    window.get_by_label("Long").click();
    window.run_steps(4);
    println!("Opening the chat took {:.0} ms", opening.elapsed().as_secs_f64() * 1e3);
    window.get_by_label("Message").type_text("Once more");
    window.key_press(Key::Enter);
    window.run_steps(4);
    window.hover_at(pos2(600.0, 300.0));

    println!("while streaming      median ms  99th ms  longest ms");
    for (name, scroll) in [("at the end", 0.0), ("scrolling back", 60.0)] {
        let mut times = Vec::new();
        for _ in 0..FRAMES {
            ask.send(())?;
            thread::sleep(Duration::from_millis(2));
            let wheel = Event::MouseWheel {
                unit: MouseWheelUnit::Point,
                delta: vec2(0.0, scroll),
                phase: TouchPhase::Move,
                source: eframe::egui::MouseWheelSource::Wheel,
                modifiers: Modifiers::NONE,
            };
            window.input_mut().events.extend((scroll != 0.0).then_some(wheel));
            let start = Instant::now();
            window.step();
            window.ctx.tessellate(window.output().shapes.clone(), 1.0);
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        assert!(window.query_by_label("Stop").is_some(), "the reply has ended early");
        times.sort_by(f64::total_cmp);
        println!("{name:20} {:9.2} {:8.2} {:11.2}", times[FRAMES / 2], times[FRAMES * 99 / 100], times[FRAMES - 1]);
    }
    Ok(())
}
